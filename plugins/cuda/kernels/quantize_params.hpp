// The arguments of the kernels that turn reals into integer codes and back.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// Integers of 2 to 32 bits. Those narrower than a byte are packed, low bits first.
struct Codes {
  const void* data;  // Null for a zero point that is absent.
  int bits;
  bool is_signed;
};

/// The scales and zero points of a tensor seen as [outer, length, inner].
struct Scales {
  Source scale;
  Codes zero;
  int64_t length;  // 0 if one scale serves the whole tensor.
  int64_t inner;
  int64_t block, blocks;  // Both 0 if there is one scale for each position along the axis.
};

struct QuantizeParams {
  Source in;
  Scales scales;
  bp_dtype precision;  // Of the division.
  void* codes;         // Null if only `restored` is wanted.
  int bits;
  float low, high;
  /// The result of a DequantizeLinear of the codes with one scale, if it has data.
  Sink restored;
  Scales restoring;
  int64_t count;
  bool quads;  // Every pointer is aligned to four elements.
};

struct DequantizeParams {
  Codes in;
  Scales scales;
  Sink out;
  int64_t count;
  bool quads;
};

struct Bounds {
  float low, high;
};

/// Each of the `parts` blocks of `find_bounds` fills one element of `bounds`.
struct DynamicQuantizeParams {
  const float* in;
  Bounds* bounds;
  int parts;  // At most kBlock.
  uint8_t* codes;
  float* scale;
  uint8_t* zero;
  int64_t count;
  bool quads;
};

/// The table is seen as [outer, extent, inner] codes, and the result as [outer, picks, inner].
struct BlockGatherParams {
  Codes table;
  Scales scales;
  Source indices;
  Sink out;
  int64_t count, extent, picks, inner;
  int64_t zero_row;  // The zero points have rows of this length, each of which starts a byte; or 0.
  int usual_zero;
  Fault* fault;
};

}  // namespace bp_cuda
