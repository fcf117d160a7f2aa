// The right operand of a product, as panels of adjacent columns that a tile reads front to back.
#pragma once

#include <string>
#include <vector>

#include "matmul/tile.hpp"

namespace backplane::cpu {

/// A matrix of floats, u8 or i8 in someone else's memory. Strides are in elements.
struct Matrix {
  const void* data = nullptr;
  DType dtype = DType::f32;
  size_t rows = 0;
  size_t columns = 0;
  size_t row_stride = 0;
  size_t column_stride = 1;

  static Matrix dense(const void* data, DType dtype, size_t rows, size_t columns) {
    return {data, dtype, rows, columns, columns, 1};
  }
  Matrix transposed() const { return {data, dtype, columns, rows, column_stride, row_stride}; }
  Matrix block(size_t row, size_t column, size_t height, size_t width) const {
    const size_t offset = ((row * row_stride) + (column * column_stride)) * (bp::bits(dtype) / 8);
    return {
        static_cast<const char*>(data) + offset, dtype, height, width, row_stride, column_stride};
  }
};

/// How panels are kept. The first five are multiplied as they are, and mirror Arithmetic. The rest
/// are expanded to f32 a block at a time, so that small weights stay small in memory.
enum class Format {
  f32,
  int16_pairs,
  bf16_pairs,
  int8_quads,
  int8_runs,
  f16,
  bf16,
  bytes,     ///< u8 codes, with a scale and a zero point for each group of a column.
  nibbles,   ///< The same with 4-bit codes: a byte holds two rows, the first in its low half.
  unpacked,  ///< Read from `source`: for an operand that changes between runs.
};

/// Cheap to copy.
struct Panels {
  Format format = Format::f32;
  size_t depth = 0;
  size_t columns = 0;
  Matrix source;
  WeightBuffer memory;
  size_t panel_bytes = 0;
  /// For bytes and nibbles: rows in a group, and [panel][group][scale, zero point][column].
  size_t group = 0;
  const float* factors = nullptr;
  /// For integer arithmetic, by column: the sum of the weights less their zero point, and that
  /// zero point. The second is null if all are zero.
  const int32_t* column_sums = nullptr;
  const int32_t* zero_points = nullptr;
  /// For int8_runs, by panel.
  const Runs* runs = nullptr;

  /// Whether rows must be measured before they are multiplied.
  bool limited() const { return runs != nullptr && !runs->limits.empty(); }
  bool expands() const { return format > Format::int8_runs; }
  Arithmetic arithmetic() const {
    return expands() ? Arithmetic::f32 : static_cast<Arithmetic>(format);
  }
  size_t steps() const { return ceil_div(depth, elements_per_step(arithmetic())); }
  /// Panels [first, last), each `width` wide, of a format that does not expand. Valid as long as
  /// these are.
  Panels some(size_t first, size_t last, size_t width) const;
  /// `count` columns from `first` on, which lie in one panel of f32 or int8_quads. They suit only
  /// a kernel that reads no other columns.
  Panels within_panel(size_t first, size_t count, size_t width) const;
};

// Each `key` names the source matrix and everything else given, as for WeightCache::share.

/// Packs floats as f32, bf16_pairs, f16 or bf16.
Panels pack_floats(const Machine& machine, const Matrix& b, Format format, const std::string& key);

/// Packs u8 or i8 for exact integer arithmetic. `zero_points` has one for each column. The format
/// is the quickest for these weights, or that of a `sibling`, which multiplies the same rows.
/// If most of the rows' codes are `small`, the panels may be `limited`.
Panels pack_integers(const Machine& machine, const Matrix& b,
                     const std::vector<int32_t>& zero_points, const std::string& key,
                     const Panels* sibling, bool small = false);

/// Weights that are (code - zero point) * scale. `scales` and `zero_points` are [groups, columns];
/// a stride of 0 repeats a value.
struct QuantizedMatrix {
  Matrix codes;  ///< u8 or i8; or if `nibbles`, u8 with two rows in each.
  bool nibbles = false;
  size_t depth = 0;
  size_t group = 0;  ///< Even, if `nibbles`.
  Matrix scales;
  Matrix zero_points;
};

/// Packs them for f32 arithmetic.
Panels pack_quantized(const Machine& machine, const QuantizedMatrix& b, const std::string& key);

inline Panels unpacked(const Matrix& b) {
  Panels panels;
  panels.format = Format::unpacked;
  panels.depth = b.rows;
  panels.columns = b.columns;
  panels.source = b;
  return panels;
}

}  // namespace backplane::cpu
