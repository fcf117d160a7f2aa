#include "ops/walk.hpp"

#include <algorithm>
#include <numeric>

namespace bp_opencl {
namespace {

constexpr int64_t kLargestIndex = int64_t{1} << 30U;

}  // namespace

int narrow(int64_t number) {
  if (number > kLargestIndex || number < -kLargestIndex) {
    bp::refuse("opencl takes sizes of up to 2^30, not " + std::to_string(number));
  }
  return static_cast<int>(number);
}

int64_t product(std::span<const int64_t> extents) {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies<>());
}

Dims shape_of(bp::Value value) {
  Dims shape = value.shape().to_vector();
  // An empty tensor's other extents count too, so that no stride overflows.
  int64_t room = 1;
  for (const int64_t extent : shape) room = narrow(room * std::max(narrow(extent), 1));
  return shape;
}

size_t axis_of(bp::Value value, int64_t axis) { return axis < 0 ? axis + value.rank() : axis; }

Dims part(const Dims& dims, size_t begin, size_t end) {
  return {dims.data() + begin, dims.data() + std::min(end, dims.size())};
}

Dims dense_strides(const Dims& shape) {
  Dims strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dims broadcast_strides(const Dims& shape, size_t rank) {
  const Dims dense = dense_strides(shape);
  Dims strides(rank);
  for (size_t back = 1; back <= std::min(rank, shape.size()); ++back) {
    if (shape[shape.size() - back] != 1) strides[rank - back] = dense[shape.size() - back];
  }
  return strides;
}

Dims broadcast_strides(bp::Value value, size_t rank) {
  return broadcast_strides(value ? shape_of(value) : Dims(), rank);
}

Walk make_walk(const Dims& extents, const std::vector<Dims>& strides) {
  Walk walk{};
  walk.count = narrow(product(extents));
  for (size_t axis = 0; axis < extents.size() && walk.count > 0; ++axis) {
    if (extents[axis] == 1) continue;
    bool merges = walk.rank > 0;
    for (size_t i = 0; i < strides.size() && merges; ++i) {
      merges = walk.stride[walk.rank - 1][i] == strides[i][axis] * extents[axis];
    }
    if (!merges) {
      if (walk.rank == kMostAxes) bp::refuse("opencl takes up to 8 axes that cannot be merged");
      walk.extent[walk.rank++] = 1;
    }
    walk.extent[walk.rank - 1] *= narrow(extents[axis]);
    for (size_t i = 0; i < strides.size(); ++i) {
      walk.stride[walk.rank - 1][i] = narrow(strides[i][axis]);
    }
  }
  if (walk.rank == 0) walk.extent[walk.rank++] = 1;
  return walk;
}

}  // namespace bp_opencl
