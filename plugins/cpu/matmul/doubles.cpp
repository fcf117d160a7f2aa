// f64 GEMM. A is read where it lies. A slice of a panel of B is packed on the stack as
// [step][2 vectors], zero-padded, and every tile of rows passes over it.
#include "matmul/doubles.hpp"

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/doubles.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<double> kF64;
constexpr size_t kWidth = hn::MaxLanes(kF64);
constexpr size_t kSliceSteps = 192;

void pack_slice(const Matrix& b, double* slice) {
  for (size_t step = 0; step < b.rows; ++step, slice += 2 * kWidth) {
    const double* row = static_cast<const double*>(b.data) + (step * b.row_stride);
    if (b.column_stride == 1 && b.columns == 2 * kWidth) {
      for (const size_t i : {size_t{0}, kWidth})
        hn::Store(hn::LoadU(kF64, row + i), kF64, slice + i);
      continue;
    }
    for (size_t i = 0; i < 2 * kWidth; ++i) slice[i] = i < b.columns ? row[i * b.column_stride] : 0;
  }
}

template <size_t kRows>
void add_tile(const Matrix& a, const double* slice, double factor, double* y, size_t stride,
              size_t columns) {
  hn::Vec<decltype(kF64)> sums[2 * kRows];
  repeat<2 * kRows>([&](size_t i) CPU_INLINE { sums[i] = hn::Zero(kF64); });
  const auto* x = static_cast<const double*>(a.data);
  for (size_t left = a.columns; left != 0; --left, x += a.column_stride, slice += 2 * kWidth) {
    const auto first = hn::Load(kF64, slice);
    const auto second = hn::Load(kF64, slice + kWidth);
    repeat<kRows>([&](size_t row) CPU_INLINE {
      const auto spread = hn::Set(kF64, x[row * a.row_stride]);
      sums[2 * row] = hn::MulAdd(spread, first, sums[2 * row]);
      sums[(2 * row) + 1] = hn::MulAdd(spread, second, sums[(2 * row) + 1]);
    });
  }
  repeat<2 * kRows>([&](size_t i) CPU_INLINE {
    if (i % 2 * kWidth >= columns) return;
    double* const to = y + (i / 2 * stride) + (i % 2 * kWidth);
    const size_t lanes = columns - (i % 2 * kWidth);
    const auto before = lanes >= kWidth ? hn::LoadU(kF64, to) : hn::LoadN(kF64, to, lanes);
    const auto total = hn::MulAdd(sums[i], hn::Set(kF64, factor), before);
    lanes >= kWidth ? hn::StoreU(total, kF64, to) : hn::StoreN(total, kF64, to, lanes);
  });
}

void add_product(const Matrix& a, const Matrix& b, double factor, double* y, size_t stride) {
  HWY_ALIGN double slice[kSliceSteps * 2 * kWidth];
  for (size_t step = 0; step < b.rows; step += kSliceSteps) {
    const size_t steps = std::min(kSliceSteps, b.rows - step);
    for (size_t column = 0; column < b.columns; column += 2 * kWidth) {
      const size_t columns = std::min(2 * kWidth, b.columns - column);
      pack_slice(b.block(step, column, steps, columns), slice);
      for (size_t row = 0, rows = 0; row < a.rows; row += rows) {
        rows = a.rows - row >= kTileRows ? kTileRows : 1;
        (rows == 1 ? add_tile<1> : add_tile<kTileRows>)(a.block(row, step, rows, steps), slice,
                                                        factor, y + (row * stride) + column, stride,
                                                        columns);
      }
    }
  }
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

void add_double_product(const Machine& machine, const Matrix& a, const Matrix& b, double factor,
                        double* y, size_t stride) {
  CPU_DISPATCH(machine, add_product)(a, b, factor, y, stride);
}

}  // namespace backplane::cpu
#endif
