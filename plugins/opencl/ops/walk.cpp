#include "ops/walk.hpp"

namespace bp_opencl {

int narrow(int64_t number) {
  constexpr int64_t kLargestIndex = int64_t{1} << 30U;
  if (number > kLargestIndex || number < -kLargestIndex) {
    bp::refuse("opencl takes sizes of up to 2^30, not " + std::to_string(number));
  }
  return static_cast<int>(number);
}

Shape narrow_shape(bp::Value value) {
  Shape shape = shape_of(value);
  // An empty tensor's other extents count too, so that no stride overflows.
  int64_t room = 1;
  for (const int64_t extent : shape) room = narrow(room * std::max(narrow(extent), 1));
  return shape;
}

Walk make_walk(const Shape& extents, const std::vector<Shape>& strides) {
  const bp::Walk merged(extents, strides);
  if (merged.outer().size() >= kMostAxes)
    bp::refuse("opencl takes up to 8 axes that cannot be merged");
  Walk walk{narrow(merged.size()), 0, {}, {}};
  for (size_t i = 0; i <= merged.outer().size(); ++i, ++walk.rank) {
    const bp::Walk::Axis& axis = i < merged.outer().size() ? merged.outer()[i] : merged.inner();
    walk.extent[i] = narrow(axis.size);
    std::ranges::transform(axis.strides, walk.stride[i], narrow);
  }
  return walk;
}

}  // namespace bp_opencl
