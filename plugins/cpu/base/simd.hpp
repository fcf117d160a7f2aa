// Which Highway targets are compiled, and how one is chosen. Include it before any Highway header:
//
//     #include "base/simd.hpp"
//     #undef HWY_TARGET_INCLUDE
//     #define HWY_TARGET_INCLUDE "family/this_file.cpp"
//     #include <hwy/foreach_target.h>
//     #include "base/vector_math-inl.hpp"
//
// Such a file is compiled once for each target, so keep everything but the loops out of it.
#pragma once

// Those of `VectorSet` remain, whose size is fixed. Highway's own library is not linked.
#define HWY_HEADER_ONLY
#ifndef __x86_64__
#define HWY_COMPILE_ONLY_STATIC
#endif
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16 | HWY_RVV)

#include <hwy/detect_targets.h>

#include "base/machine.hpp"

/// For a lambda in a vector loop. GCC does not inline a large one by itself.
#define CPU_INLINE HWY_ATTR __attribute__((always_inline))

/// Lets the assembler take Arm's dot products, which the compiler itself never uses.
#define CPU_WITH_DOTPROD ".arch armv8.2-a+dotprod\n\t"

/// The version of a function that this machine runs. Unlike Highway's own dispatch it uses no
/// global, so runtimes with different limits can share a process.
#define CPU_DISPATCH(machine, function)                                           \
  version_for(machine, &HWY_STATIC_DISPATCH(function), HWY_CHOOSE_AVX2(function), \
              HWY_CHOOSE_AVX3(function))

namespace backplane::cpu {

/// A version is null if it was not compiled: the compiler's own target is then the best there is.
template <class Function>
Function* version_for(const Machine& machine, Function* baseline,
                      std::type_identity_t<Function*> avx2,
                      std::type_identity_t<Function*> avx512) {
  const VectorSet vectors = machine.instructions().vectors;
  if (vectors == VectorSet::avx512 && avx512 != nullptr) return avx512;
  return vectors != VectorSet::baseline && avx2 != nullptr ? avx2 : baseline;
}

}  // namespace backplane::cpu
