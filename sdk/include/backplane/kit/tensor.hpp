// Shapes, axes and scalars. Like the rest of the kit, this is header-only C++17 over plugin.hpp.
#pragma once

#include <algorithm>
#include <backplane/plugin.hpp>
#include <cmath>
#include <cstdint>

namespace backplane::plugin {

/// A number for each axis: an extent, or a stride in elements.
using Shape = std::vector<int64_t>;

/// Empty for a value that was left out.
inline Shape shape_of(Value value) { return value ? value.shape().to_vector() : Shape(); }
/// An axis or an index that counts from the end when it is negative.
constexpr int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

/// Of the extents of the axes [first, last).
inline int64_t product(const Shape& shape, size_t first = 0, size_t last = SIZE_MAX) {
  size_t count = 1;
  for (; first < std::min(last, shape.size()); ++first) count *= shape[first];
  return static_cast<int64_t>(count);
}
/// The same for a value whose shape is known.
inline size_t elements_in(Value value, int64_t first, int64_t last = INT64_MAX) {
  size_t count = 1;
  for (; first < last && first < value.rank(); ++first) count *= value.shape()[first];
  return count;
}

/// Whether the rank and every extent are known at this stage.
inline bool is_known(Value value) {
  return value && value.rank() >= 0 && !std::count(value.shape().begin(), value.shape().end(), -1);
}
/// Whether it is a constant whose shape is known.
inline bool is_fixed(Value value) { return is_known(value) && value.is_constant(); }
/// Whether it has one element in every run.
inline bool is_single(Value value) { return is_known(value) && value.size() == 1; }
/// Whether the shapes agree so far. Unknown extents may yet differ: ask again in `specialize`.
inline bool same_shape(Value a, Value b) {
  return a.rank() >= 0 && a.rank() == b.rank() &&
         std::equal(a.shape().begin(), a.shape().end(), b.shape().begin());
}

/// A tensor seen as [outer, length, inner]. Each of its lines has `length` elements, `inner` apart.
struct AxisSplit {
  size_t outer, length, inner;

  size_t lines() const { return outer * inner; }
  /// The offset of a line's first element.
  size_t start(size_t line) const { return (line / inner * length * inner) + (line % inner); }
};

/// Fails if the tensor has no such axis.
inline AxisSplit split_at(Value x, int64_t axis) {
  if (axis < -x.rank() || axis >= x.rank()) {
    invalid("axis " + std::to_string(axis) + " is out of range for a tensor of rank " +
            std::to_string(x.rank()));
  }
  axis = from_front(axis, x.rank());
  return {elements_in(x, 0, axis), elements_in(x, axis, axis + 1), elements_in(x, axis + 1)};
}

/// From `specialize` on: the axes of input 0 that a Reduce*, Arg* or Global*Pool op combines.
inline std::vector<bool> reduced_axes(const Call& call) {
  const int rank = call.input(0).rank();
  const bool global = call.op().substr(0, 6) == "Global";
  const Shape axes = call.attribute("axis") ? Shape{call.get_int("axis")} : call.input_ints(1);
  std::vector<bool> reduced(rank, axes.empty() && call.get_int("noop_with_empty_axes") == 0);
  for (const int64_t axis : axes) reduced.at(from_front(axis, rank)) = true;
  if (global) reduced.at(0) = reduced.at(call.channels_last() ? rank - 1 : 1) = false;
  return reduced;
}

/// The dtypes that `to_float` reads.
inline constexpr DTypes kFloatDTypes{DType::f32, DType::f16, DType::bf16};

/// One element in host memory.
inline float to_float(DType dtype, const void* element) {
  if (dtype == DType::f32) return *static_cast<const float*>(element);
  const int fraction_bits = dtype == DType::f16 ? 10 : 7;
  const int half = *static_cast<const uint16_t*>(element);
  const int top = INT16_MAX >> fraction_bits;  // The exponent of infinity, and twice the bias.
  const int exponent = (half >> fraction_bits) & top;
  const int fraction = half % (1 << fraction_bits);
  const auto digits = static_cast<float>(fraction + (exponent == 0 ? 0 : 1 << fraction_bits));
  float size = fraction == 0 ? INFINITY : NAN;
  if (exponent != top) size = std::ldexp(digits, std::max(exponent, 1) - (top / 2) - fraction_bits);
  return half > INT16_MAX ? -size : size;
}

}  // namespace backplane::plugin
