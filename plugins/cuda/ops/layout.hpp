// From tensors to the arguments of kernels: shapes, strides, walks and copies.
#pragma once

#include <initializer_list>
#include <vector>

#include "device/gpu.hpp"

namespace bp_cuda {

/// Extents, or strides in elements.
using Dims = std::vector<int64_t>;

inline bp_dtype type_of(bp::Value value) { return value.raw().dtype; }
inline int width_of(bp::Value value) { return static_cast<int>(bp::bits(value.dtype()) / 8); }
inline Dims shape_of(bp::Value value) { return value.shape().to_vector(); }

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

/// An attribute or input that counts from the end when it is negative.
inline size_t axis_in(int64_t axis, int rank) {
  return static_cast<size_t>(axis < 0 ? axis + rank : axis);
}
/// Of the extents of axes [begin, end).
int64_t product(const Dims& shape, size_t begin = 0, size_t end = SIZE_MAX);
Dims dense_strides(const Dims& shape);
/// The strides that read a dense tensor as if it were broadcast to a shape of rank `rank`.
Dims broadcast_strides(const Dims& shape, size_t rank);
/// Drops axes of extent 1, and merges those that every operand steps over evenly.
Walk make_walk(const Dims& shape, std::initializer_list<Dims> strides);
/// Enough whole warps for `items`, up to a full block.
int threads_for(int64_t items);

/// Refuses a node with an operand whose rank is beyond the kernels.
void check_ranks(bp::Call& call);

/// Queues a copy between two strided views of one shape.
void copy_strided(Stream& stream, const Dims& shape, int width, const void* from,
                  const Dims& from_strides, void* to, const Dims& to_strides);
/// Queues a copy of a tensor, broadcast to `shape`, into dense memory.
void copy_broadcast(Stream& stream, bp::Value from, const Dims& shape, void* to);
/// Queues a copy of a dense tensor with `before` and `after` elements added to, or if negative
/// taken from, each axis. `value` is on the device, and null means zero.
void copy_padded(Stream& stream, const Dims& shape, int width, const void* from, const Dims& before,
                 const Dims& after, PadMode mode, const void* value, void* to);

}  // namespace bp_cuda
