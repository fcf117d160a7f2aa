// Matrix products over packed panels. Nothing here depends on the number of rows until it runs, so
// a new batch size or sequence length costs nothing.
#pragma once

#include <span>

#include "base/activation.hpp"
#include "matmul/panels.hpp"

namespace backplane::cpu {

/// The left operand, in the arithmetic of the panels that it meets. Integers are unsigned.
struct Rows {
  const void* data = nullptr;
  size_t count = 0;
  size_t stride = 0;  ///< In bytes. Each row is a whole number of steps, padded with zeros.
  int32_t zero_point = 0;
  const int32_t* sums = nullptr;  ///< Of each row. Needed only if the panels have zero points.
  /// Both or neither: one for each row, in place of `zero_point`. Not for an i32 result.
  const float* scales = nullptr;
  const int32_t* zero_points = nullptr;
  const Squares* squares = nullptr;  ///< From measure_rows, if the panels need them.
};

struct Patch;
struct Product;

/// Applies the epilogue to the sums of a few tiles, which it may overwrite. They are one panel
/// wide.
using Finish = void (*)(const Rows& a, const Product& product, const Patch& patch, float* sums);

/// y = activation(product * scale * scales + bias + residual). An i32 `y` gets the bare product.
struct Epilogue {
  void* y = nullptr;
  DType dtype = DType::f32;  ///< f32, i32, u8, i8, or with AVX512-BF16, bf16.
  size_t stride = 0;         ///< Of `y` and of `residual`, in elements.
  float scale = 1;
  const float* scales = nullptr;   ///< Optional; one for each column.
  const float* bias = nullptr;     ///< Likewise.
  const void* residual = nullptr;  ///< Optional. It may be `y`.
  DType residual_dtype = DType::f32;
  Activation activation;
  /// An 8-bit `y` gets round(result / y_scale) + y_zero_point, saturated.
  float y_scale = 1;
  int32_t y_zero_point = 0;
  /// Optional: stores the tiles in its own way, once the weights' zero points are out of their
  /// sums. `context` is for it to read.
  Finish finish = nullptr;
  const void* context = nullptr;
};

struct Product {
  const Panels* b = nullptr;
  Epilogue epilogue;
};

/// Multiplies one left operand by several right ones of equal depth and arithmetic, in one loop
/// over the core's threads. The depth must not be zero.
void multiply(const Machine& machine, const Rows& a, std::span<const Product> products);

/// The same on the calling thread alone, for use inside a parallel loop.
void multiply_here(const Machine& machine, const Rows& a, std::span<const Product> products);

/// For panels that are `limited`: the Squares that so many rows have, and a pass that finds them.
constexpr size_t squares_count(size_t rows, size_t steps) {
  return ceil_div(rows, kTileRows) * ceil_div(steps, kSegmentSteps);
}
void measure_rows(const Machine& machine, Rows& a, size_t steps, Squares* squares);

/// The scratch memory that to_rows needs: none if `a` can be multiplied where it is.
size_t rows_bytes(const Matrix& a, Arithmetic arithmetic);

/// Brings a matrix into an arithmetic. For integers, floats become round(x / scale) + zero_point
/// as u8; and u8 or i8 elements are kept, with `zero_point` as theirs.
Rows to_rows(const Machine& machine, const Matrix& a, Arithmetic arithmetic, void* scratch,
             float scale = 1, int32_t zero_point = 0);

}  // namespace backplane::cpu
