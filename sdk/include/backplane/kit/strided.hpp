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

/// From `specialize` on: what a Transpose, Expand, Slice or Tile reads of input 0, in the order of
/// its dense output. Tile's shape has two axes for each of the output's.
inline Strided strided_source(const Call& call) {
  const Shape x = shape_of(call.input(0));
  const Shape y = shape_of(call.output(0));
  if (call.output(0).size() == 0) return {y, Shape(y.size())};
  if (call.op() == "Transpose") return permuted(x, call.get_ints("perm").to_vector());
  if (call.op() == "Expand") return {y, broadcast_strides(x, y.size())};
  Strided source{y, dense_strides(x)};
  if (call.op() == "Tile") {
    const Shape dense = std::exchange(source, {}).strides;
    for (size_t axis = 0; axis < x.size(); ++axis) {
      source.shape.insert(source.shape.end(), {y[axis] / x[axis], x[axis]});
      source.strides.insert(source.strides.end(), {0, dense[axis]});
    }
    return source;
  }
  if (call.op() != "Slice") refuse(std::string(call.op()) + " is not a strided copy");
  const Shape starts = call.input_ints(1);
  const Shape axes = call.input_ints(3);
  const Shape steps = call.input_ints(4);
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
