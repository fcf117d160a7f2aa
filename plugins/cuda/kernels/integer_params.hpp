// The arguments of the kernels of MatMulInteger, ConvInteger and their QLinear forms.
//
// Both factors are first *packed*: each row of the left, and each column of the right, becomes a
// *line* of signed bytes, padded with zeros. That is the one form that int8 tensor cores take.
// Unsigned codes and their zero points lose 128 on the way, and zero points are applied last:
//   sum((a - za)(b - zb)) = sum(ab) - zb sum(a) - za sum(b) + depth za zb
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// The bytes of a line are a multiple of this.
constexpr int kLineAlignment = 16;
/// The lines of a right factor are a multiple of this.
constexpr int kColumnAlignment = 4;
/// A block of `multiply_bytes` makes a square of sums with this side.
constexpr int kByteTile = 64;

/// What the end of a product needs to know of a line.
struct LineFacts {
  uint32_t sum;
  int32_t zero;
  float scale;
};

/// `matrices` matrices of `padded_lines` lines, of which `lines` exist.
struct Packed {
  int8_t* bytes;
  LineFacts* facts;
  int64_t matrices, lines, padded_lines;
  int depth, padded_depth;
};

/// Codes of i8 or u8, with their scales and zero points, either of which may be absent.
struct ByteOperand {
  Source codes, scale, zero;
};

/// The walk covers the lines that exist; its operands are the codes, scales and zero points.
/// Element k of a line lies k / run * run_step + k % run * step after the first.
struct PackParams {
  Walk walk;
  ByteOperand from;
  Packed to;
  int run;
  int64_t run_step, step;
  bool words;  // Each four elements are adjacent and aligned.
};

/// A matrix for each group, whose lines are the windows at the places from `first` on.
struct PackWindowsParams {
  ByteOperand from;  // Channels last.
  Packed to;
  Window window;
  int64_t first;
  int group_channels;
  bool words;
};

/// sums[batch][m, n] = a[batch][m, depth] * transpose(b[batch][n, depth]), all of them dense.
struct ByteProductShape {
  int64_t batch, m, n, depth;  // n and depth are padded.
};

struct ByteProductParams {
  ByteProductShape shape;
  const int8_t* a;
  const int8_t* b;
  int32_t* sums;
};

/// From an exact sum to the result, which has `columns` columns, and is one of
///   i32:     sum
///   a real:  activation(sum * scale + bias) + residual
///   codes:   round((sum + bias) * the lines' scales / scale) + zero
struct Rescale {
  Sink out;
  Source scale, zero, bias, residual;
  int64_t columns;
  bool scale_by_column;
  Activation activation;
};

/// Element [row, column] of matrix i goes to row first_row + i * row_step + row, and column
/// i * column_step + column, of the result.
struct FinishSumsParams {
  Packed a, b;
  const int32_t* sums;
  Rescale rescale;
  int64_t first_row, row_step, column_step;
};

struct IntegerConvParams {
  ByteOperand in;
  Packed weights;
  Window window;
  Rescale rescale;
  int64_t count;
  int group_channels;
};

}  // namespace bp_cuda
