// The ops that are a strided copy, so that one kernel serves them all.
#pragma once

#include <backplane/kit/walk.hpp>

namespace backplane::plugin {

/// Where the positions of a shape lie in a tensor, in elements. A stride may be 0 or negative.
struct Strided {
  Shape shape;
  Shape strides;
  int64_t offset = 0;
};

/// A dense tensor with its axes in another order. With no order, they are reversed.
inline Strided permuted(const Shape& shape, const Shape& order) {
  const Shape dense = dense_strides(shape);
  Strided result{{shape.rbegin(), shape.rend()}, {dense.rbegin(), dense.rend()}};
  for (size_t i = 0; i < order.size(); ++i) {
    result.shape[i] = shape[from_front(order[i], shape.size())];
    result.strides[i] = dense[from_front(order[i], shape.size())];
  }
  return result;
}

/// The elements of an i32 or i64 value that is read on the host. Empty if it was left out.
inline Shape ints_in(Value value) {
  if (!value || value.size() == 0) return {};
  if (value.dtype() == DType::i32)
    return {value.data<int32_t>(), value.data<int32_t>() + value.size()};
  return {value.data<int64_t>(), value.data<int64_t>() + value.size()};
}

/// From `specialize` on: what a Transpose, Expand, Slice or Tile reads of input 0, in the order of
/// its dense output. Tile's shape has two axes for each of the output's.
inline Strided strided_source(const Node& node) {
  const Shape x = shape_of(node.input(0));
  const Shape y = shape_of(node.output(0));
  if (node.output(0).size() == 0) return {y, Shape(y.size())};
  if (node.op() == "Transpose") return permuted(x, node.get_ints("perm").to_vector());
  if (node.op() == "Expand") return {y, broadcast_strides(x, y.size())};
  Strided source{y, dense_strides(x)};
  if (node.op() == "Tile") {
    const Shape dense = std::exchange(source, {}).strides;
    for (size_t axis = 0; axis < x.size(); ++axis) {
      source.shape.insert(source.shape.end(), {y[axis] / x[axis], x[axis]});
      source.strides.insert(source.strides.end(), {0, dense[axis]});
    }
    return source;
  }
  if (node.op() != "Slice") refuse(std::string(node.op()) + " is not a strided copy");
  const Shape starts = ints_in(node.input(1));
  const Shape axes = ints_in(node.input(3));
  const Shape steps = ints_in(node.input(4));
  for (size_t i = 0; i < starts.size(); ++i) {
    const size_t axis = axes.empty() ? i : from_front(axes[i], x.size());
    const int64_t start = std::clamp<int64_t>(from_front(starts[i], x[axis]), 0, x[axis] - 1);
    source.offset += start * source.strides[axis];
    // A step that is never taken may be large enough to overflow.
    if (!steps.empty() && y[axis] > 1) source.strides[axis] *= steps[i];
  }
  return source;
}

}  // namespace backplane::plugin
