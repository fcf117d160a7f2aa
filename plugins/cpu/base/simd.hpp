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

// AVX-512, AVX2 and the baseline (SSE2 or NEON) remain. Their vectors have a fixed size.
#define HWY_DISABLED_TARGETS                                                                       \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2 | HWY_ALL_SVE | \
   HWY_NEON_BF16 | HWY_RVV)

#include <hwy/detect_targets.h>

#include "base/machine.hpp"

/// For a lambda in a vector loop. GCC does not inline a large one by itself.
#define CPU_INLINE HWY_ATTR __attribute__((always_inline))

/// The version of a function, listed with HWY_EXPORT, that this machine runs. Unlike Highway's own
/// dispatch it uses no global, so runtimes with different limits can share a process.
#define CPU_DISPATCH(machine, function) \
  (HWY_DISPATCH_TABLE(                  \
      function)[std::size(HWY_DISPATCH_TABLE(function)) == 1 ? 0 : (machine).target()])
