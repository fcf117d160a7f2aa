// The vector loops around a tile: those that bring operands into its formats, and take its sums
// out.
#pragma once

#include "matmul/gemm.hpp"

namespace backplane::cpu {

/// The size of `rows` rows of a panel `width` columns wide.
constexpr size_t packed_bytes(Format format, size_t rows, size_t width) {
  switch (format) {
    case Format::f32: return rows * width * 4;
    case Format::int8_quads:
    case Format::int8_runs:
    case Format::bytes: return rows * width;
    case Format::nibbles: return rows * width / 2;
    case Format::unpacked: return 0;
    default: return rows * width * 2;
  }
}

/// Where a tile lies in a result.
struct Patch {
  size_t row;
  size_t column;
  size_t rows;
  size_t columns;
};

/// A "band" is dense f32, one panel wide.
struct BlockOps {
  /// Copies a matrix to f32 rows that are `stride` elements apart.
  void (*gather)(const Matrix& from, float* to, size_t stride);
  /// Stores a band in a format, other than nibbles and unpacked. It reads on to a whole step.
  /// `shift` is added to integers.
  void (*pack)(const float* band, size_t rows, Format format, int32_t shift, void* to);
  void (*add_column_sums)(const float* band, size_t rows, uint32_t* sums);
  /// Makes a band of some rows of a panel whose format expands. `row` is even.
  void (*expand)(const Panels& b, size_t panel, size_t row, size_t rows, float* band);
  /// Widens [low, high] to cover `count` floats.
  void (*widen_range)(const float* x, size_t count, float& low, float& high);
  /// Stores `count` floats as a part of a row of A, with zeros up to a whole step. For integers it
  /// stores round(x / scale) + zero_point, saturated to u8, and returns the sum of those.
  int32_t (*narrow)(const float* x, size_t count, Arithmetic arithmetic, float scale,
                    int32_t zero_point, void* to);
};

const BlockOps& block_ops(const Machine& machine);

Finish finish_of(const Machine& machine);

}  // namespace backplane::cpu
