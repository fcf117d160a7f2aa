#include "base/walk.hpp"

namespace backplane::cpu {

size_t elements_in(bp::Value value, int64_t first, int64_t last) {
  size_t count = 1;
  for (int64_t axis = first; axis < last; ++axis) count *= value.dim(axis);
  return count;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  size_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

Shape broadcast_strides(bp::Value value, size_t rank) {
  Shape strides(rank);
  size_t stride = 1;
  for (int64_t back = 1; value && back <= std::min<int64_t>(value.rank(), rank); ++back) {
    strides[rank - back] = value.dim(-back) == 1 ? 0 : stride;
    stride *= value.dim(-back);
  }
  return strides;
}

Walk::Walk(const Shape& shape, const std::vector<Shape>& strides) {
  if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
  size_ = 1;
  for (size_t index = 0; index < shape.size(); ++index) {
    if (shape[index] == 1) continue;
    Axis axis{static_cast<size_t>(shape[index]), {}};
    for (size_t i = 0; i < strides.size(); ++i) axis.strides[i] = strides[i][index];
    if (size_ == 1 || advanced({}, axis, axis.size) == inner_.strides) {
      axis.size *= inner_.size;
    } else {
      outer_.push_back(inner_);
    }
    inner_ = axis;
    size_ *= shape[index];
  }
}

Walk::Axis Walk::remove(size_t axis) {
  const Axis removed = outer_[axis];
  outer_.erase(outer_.begin() + static_cast<int64_t>(axis));
  size_ /= removed.size;
  return removed;
}

Walk::Offsets Walk::locate(size_t row, size_t& left) const {
  Offsets offsets{};
  left = outer_.empty() ? 1 : outer_.back().size - (row % outer_.back().size);
  for (size_t axis = outer_.size(); axis-- > 0; row /= outer_[axis].size) {
    offsets = advanced(offsets, outer_[axis], row % outer_[axis].size);
  }
  return offsets;
}

}  // namespace backplane::cpu
