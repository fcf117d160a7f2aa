#include "matmul/row_codes.hpp"

#include <cfloat>
#include <cmath>

#include "base/simd.hpp"
#include "matmul/blocks.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/row_codes.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

/// Finds the range of some floats and 0. Returns whether all are finite.
bool find_range(const float* x, size_t count, float& low, float& high) {
  Floats lows = splat(0);
  Floats highs = splat(0);
  Floats nans = splat(0);
  for_each_vector(count, [&](size_t i, size_t lanes) CPU_INLINE {
    const Floats next = load(x + i, lanes);
    lows = hn::Min(lows, next);
    highs = hn::Max(highs, next);
    nans = hn::Or(nans, hn::Mul(next, splat(0)));
  });
  low = hn::ReduceMin(kF32, lows);
  high = hn::ReduceMax(kF32, highs);
  return hn::AllFalse(kF32, hn::IsNaN(nans));
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

namespace {

size_t stride_of(const Matrix& a, Arithmetic arithmetic) {
  return round_up(ceil_div(a.columns, elements_per_step(arithmetic)) * kStepBytes, kCacheLine);
}

}  // namespace

size_t row_codes_bytes(const Matrix& a, Arithmetic arithmetic) {
  return a.rows * (stride_of(a, arithmetic) + sizeof(float) + (2 * sizeof(int32_t)));
}

Rows quantize_rows(const Machine& machine, const Matrix& a, Arithmetic arithmetic, void* scratch) {
  const BlockOps& ops = block_ops(machine);
  const auto range_of = CPU_DISPATCH(machine, find_range);
  const size_t stride = stride_of(a, arithmetic);
  auto* codes = static_cast<std::byte*>(scratch);
  auto* scales = reinterpret_cast<float*>(codes + (a.rows * stride));
  auto* zero_points = reinterpret_cast<int32_t*>(scales + a.rows);
  int32_t* const sums = zero_points + a.rows;
  machine.parallel_ranges(a.rows, grain_for(a.columns), [&](size_t row, size_t end, size_t) {
    for (; row < end; ++row) {
      const float* x = static_cast<const float*>(a.data) + (row * a.row_stride);
      float low = 0;
      float high = 0;
      const bool finite = range_of(x, a.columns, low, high);
      const float scale = finite ? std::max((high / UINT8_MAX) - (low / UINT8_MAX), FLT_MIN) : 1;
      zero_points[row] = finite ? static_cast<int32_t>(std::nearbyint(-low / scale)) : 0;
      scales[row] = finite ? scale : NAN;
      sums[row] =
          ops.narrow(x, a.columns, arithmetic, scale, zero_points[row], codes + (row * stride));
    }
  });
  Rows rows{codes, a.rows, stride};
  rows.sums = sums;
  rows.scales = scales;
  rows.zero_points = zero_points;
  return rows;
}

}  // namespace backplane::cpu
#endif
