// From tensors to the arguments of kernels: shapes, strides, walks and copies.
#pragma once

#include <backplane/kit/strided.hpp>

#include "device/gpu.hpp"

namespace bp_cuda {

using bp::broadcast_strides, bp::dense_strides, bp::from_front, bp::product, bp::Shape;

inline bp_dtype type_of(bp::Value value) { return value.raw().dtype; }
inline int width_of(bp::Value value) { return static_cast<int>(bp::bits(value.dtype()) / 8); }
inline int64_t count_of(bp::Value value) { return static_cast<int64_t>(value.size()); }

/// Both give null data for an operand that was left out.
Source source(bp::Value value);
Sink sink(bp::Value value);

/// `pointer` moved on by `elements` of `width` bytes.
inline void* advance(const void* pointer, int64_t elements, int width) {
  return const_cast<char*>(static_cast<const char*>(pointer)) + (elements * width);
}
/// Whether the address is a multiple of `bytes`, as null is.
inline bool is_aligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}
/// Whether every operand of f32, f16 or bf16 starts on a multiple of four elements.
bool quad_aligned(std::initializer_list<Source> operands);

/// bp::Walk in the form that a kernel takes.
Walk make_walk(const Shape& shape, const std::vector<Shape>& strides);
/// Enough whole warps for `items`, up to a full block.
int threads_for(int64_t items);

/// The strides of input 0 for a GatherElements or ScatterElements, with 0 along its axis. Fails if
/// the indices are larger along another.
Shape strides_beside(const bp::Call& call, size_t axis);

/// Refuses a rank over the limit.
void require_rank(size_t rank, size_t limit);
/// Refuses a node with an operand whose rank is beyond the kernels.
void check_ranks(bp::Call& call);

/// Queues the writing of zeros, unless the output was left out.
void clear(Stream& stream, bp::Value output);
/// Queues a copy between two strided views of one shape.
void copy_strided(Stream& stream, const Shape& shape, int width, const void* from,
                  const Shape& from_strides, void* to, const Shape& to_strides);
/// The same into dense memory.
void copy_dense(Stream& stream, bp::Value from, const bp::Strided& source, void* to);
/// Queues a copy of a tensor, broadcast to `shape`, into dense memory.
inline void copy_broadcast(Stream& stream, bp::Value from, const Shape& shape, void* to) {
  copy_dense(stream, from, {shape, broadcast_strides(shape_of(from), shape.size())}, to);
}
/// Queues a copy of a dense tensor with `before` and `after` elements added to, or if negative
/// taken from, each axis. `value` is on the device, and null means zero.
void copy_padded(Stream& stream, const Shape& shape, int width, const void* from,
                 const Shape& before, const Shape& after, PadMode mode, const void* value,
                 void* to);

}  // namespace bp_cuda
