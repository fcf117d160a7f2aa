// One factor of an integer product, and how it gets into the form of kernels/integer_params.hpp.
#pragma once

#include "kernels/integer_params.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {

/// Codes with their scales and zero points, either of which may be absent.
struct ByteValues {
  bp::Value codes, scale, zero;

  ByteOperand operand() const { return {source(codes), source(scale), source(zero)}; }
};

/// Each of these says how to pack a factor, in all but the pointers. `batch` is the shape that
/// the leading axes of a matrix are broadcast to.
PackParams left_matrices(const ByteValues& a, const Shape& batch);
PackParams right_matrices(const ByteValues& b, const Shape& batch);
/// A line for each filter, in the order [tap, channel].
PackParams filters_by_group(const ByteValues& weights, int64_t groups);

/// The sizes of a packed factor, whose lines are padded to a multiple of `line_multiple`.
Packed packed_sizes(int64_t matrices, int64_t lines, int64_t depth, int line_multiple);
/// Of the lines and their facts together.
size_t bytes_of(const Packed& packed);
/// With its pointers into `memory`.
Packed placed(Packed packed, void* memory);

/// Queues the packing of a factor into `memory`.
Packed pack_on_device(Stream& stream, PackParams how, const ByteValues& values, void* memory);
/// In `prepare`: packs a factor once and for all. Null unless all of it is constant.
Weights pack_constant(bp::Call& call, const PackParams& how, const ByteValues& values);

}  // namespace bp_cuda
