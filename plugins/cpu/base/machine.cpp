#include "base/simd.hpp"
// Highway reads the list of targets from the header above.
#include <hwy/targets.h>

#include <algorithm>

namespace backplane::cpu {
namespace {

Isa parse_limit(const std::string& isa) {
  if (isa == "auto" || isa == "avx512") return Isa::avx512;
  if (isa == "avx2") return Isa::avx2;
  if (isa == "portable") return Isa::portable;
  bp::invalid("cpu.isa must be auto, avx512, avx2 or portable, not '" + isa + "'");
}

Isa widest(int64_t targets) {
  if ((targets & HWY_AVX3) != 0) return Isa::avx512;
  return (targets & HWY_AVX2) != 0 ? Isa::avx2 : Isa::portable;
}

/// Intel's matrix unit, which only oneDNN uses.
bool has_amx() {
#if HWY_ARCH_X86_64
  return __builtin_cpu_supports("amx-bf16") != 0;
#else
  return false;
#endif
}

}  // namespace

Machine::Machine(bp::Plugin& plugin, const std::string& isa, const std::string& library)
    : host_(plugin.host()), control_(plugin) {
  int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  isa_ = std::min(widest(targets), parse_limit(isa));
  limited_ = isa_ != widest(targets);
  if (isa_ < Isa::avx512) targets &= ~HWY_AVX3;
  if (isa_ < Isa::avx2) targets &= ~HWY_AVX2;
  hwy::ChosenTarget chosen;
  chosen.Update(targets);
  target_ = chosen.GetIndex();
#if HWY_ARCH_X86_64
  if (isa_ == Isa::avx512) vnni_ = __builtin_cpu_supports("avx512vnni") != 0;
  if (isa_ == Isa::avx2 && isa != "avx2") vnni_ = __builtin_cpu_supports("avxvnni") != 0;
  bf16_ = isa_ == Isa::avx512 && __builtin_cpu_supports("avx512bf16") != 0;
#endif
  if (library == "onednn") {
    onednn_dtypes_ = product_dtypes();
  } else if (library == "auto") {
    if (bf16_ && has_amx()) onednn_dtypes_ = {DType::bf16};
  } else if (library != "own") {
    bp::invalid("cpu.library must be auto, onednn or own, not '" + library + "'");
  }
}

std::string Machine::features() const {
  if (isa_ == Isa::portable) return "128-bit vectors";
  if (isa_ == Isa::avx2) return vnni_ ? "AVX2, VNNI" : "AVX2";
  return std::string("AVX-512") + (vnni_ ? ", VNNI" : "") + (bf16_ ? ", bf16" : "");
}

size_t Machine::num_ranges(size_t count, size_t grain) const {
  const size_t most = count / std::max<size_t>(grain, 1);
  return most <= 1 ? 1 : std::min(most, threads());
}

}  // namespace backplane::cpu
