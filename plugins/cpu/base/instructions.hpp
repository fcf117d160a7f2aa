// Which of the processor's optional instructions the kernels may use.
#pragma once

#include <string>

namespace backplane::cpu {

/// The compiled versions of the vector loops. The baseline is SSE2 or NEON.
enum class VectorSet { baseline, avx2, avx512 };

struct Instructions {
  /// What the processor has, within the limit that the option "cpu.isa" names.
  static Instructions within(const std::string& limit);
  /// For people: "AVX-512, VNNI, bf16".
  std::string text() const;

  VectorSet vectors = VectorSet::baseline;
  bool byte_dots = false;  ///< Dot products of four bytes: VNNI, or Arm's DotProd.
  bool bf16 = false;       ///< Products of bf16 pairs, in AVX-512.
  bool amx = false;        ///< Intel's matrix unit, which only oneDNN uses.
  bool narrowed = false;   ///< Whether the processor has wider vectors than the limit allows.
};

/// VNNI multiplies unsigned bytes by signed ones. Both of DotProd's operands are of one kind.
#ifdef __aarch64__
constexpr bool kDotsMixSigns = false;
#else
constexpr bool kDotsMixSigns = true;
#endif

}  // namespace backplane::cpu
