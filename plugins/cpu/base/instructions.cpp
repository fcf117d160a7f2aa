#include "base/instructions.hpp"

#include <sys/auxv.h>

#include <array>
#include <backplane/plugin.hpp>

namespace backplane::cpu {
namespace {

enum Feature : unsigned {
  kAvx2 = 1U << 0U,
  kAvxVnni = 1U << 1U,
  kAvx512 = 1U << 2U,
  kAvx512Vnni = 1U << 3U,
  kAvx512Bf16 = 1U << 4U,
  kAmx = 1U << 5U,
  kDotProd = 1U << 6U,
};

/// A limit is a set of features, so one that is meant for another architecture leaves the baseline.
constexpr auto kLimits = std::to_array<std::pair<std::string_view, unsigned>>({
    {"auto", ~0U},
    {"avx512", kAvx2 | kAvxVnni | kAvx512 | kAvx512Vnni | kAvx512Bf16 | kAmx},
    {"avx2", kAvx2},
    {"dotprod", kDotProd},
    {"neon", 0},
    {"portable", 0},
});

unsigned allowed_by(const std::string& limit) {
  for (const auto& [name, features] : kLimits) {
    if (name == limit) return features;
  }
  plugin::invalid("cpu.isa must be auto, avx512, avx2, dotprod, neon or portable, not '" + limit +
                  "'");
}

unsigned present() {
  unsigned features = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("x86-64-v3")) features |= kAvx2;
  if (__builtin_cpu_supports("avxvnni")) features |= kAvxVnni;
  if (__builtin_cpu_supports("x86-64-v4")) features |= kAvx512;
  if (__builtin_cpu_supports("avx512vnni")) features |= kAvx512Vnni;
  if (__builtin_cpu_supports("avx512bf16")) features |= kAvx512Bf16;
  if (__builtin_cpu_supports("amx-bf16")) features |= kAmx;
#elif defined(__aarch64__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) features |= kDotProd;
#endif
  return features;
}

VectorSet widest(unsigned features) {
  if ((features & kAvx512) != 0) return VectorSet::avx512;
  return (features & kAvx2) != 0 ? VectorSet::avx2 : VectorSet::baseline;
}

}  // namespace

Instructions Instructions::within(const std::string& limit) {
  const unsigned features = present() & allowed_by(limit);
  const VectorSet vectors = widest(features);
  const auto has = [&](VectorSet with, Feature one) {
    return vectors == with && (features & one) != 0;
  };
  return {.vectors = vectors,
          .byte_dots = has(VectorSet::avx512, kAvx512Vnni) || has(VectorSet::avx2, kAvxVnni) ||
                       has(VectorSet::baseline, kDotProd),
          .bf16 = has(VectorSet::avx512, kAvx512Bf16),
          .amx = has(VectorSet::avx512, kAmx),
          .narrowed = vectors != widest(present())};
}

std::string Instructions::text() const {
#ifdef __aarch64__
  return byte_dots ? "NEON, DotProd" : "NEON";
#else
  constexpr std::array kNames{"128-bit vectors", "AVX2", "AVX-512"};
  return std::string(kNames.at(static_cast<size_t>(vectors))) + (byte_dots ? ", VNNI" : "") +
         (bf16 ? ", bf16" : "");
#endif
}

}  // namespace backplane::cpu
