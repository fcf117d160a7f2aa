// Strides, broadcasting, and a walk over several strided operands at once. Strides are in elements.
#pragma once

#include <array>
#include <backplane/kit/tensor.hpp>

namespace backplane::plugin {

/// Of a row-major tensor.
inline Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  size_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0; stride *= shape[axis]) strides[axis] = stride;
  return strides;
}

/// Those that read a dense tensor as broadcast to a rank: 0 along each axis that it repeats.
inline Shape broadcast_strides(const Shape& shape, size_t rank) {
  Shape strides(rank);
  size_t stride = 1;
  for (auto extent = shape.rbegin(); extent != shape.rend() && rank-- > 0; stride *= *extent++) {
    strides[rank] = *extent == 1 ? 0 : stride;
  }
  return strides;
}

/// Visits the positions of a shape in row-major order. Axes that every operand can cross in one
/// stride are merged, so that there are few, and the innermost is as long as it can be.
class Walk {
 public:
  static constexpr size_t kOperands = 3;
  using Offsets = std::array<int64_t, kOperands>;

  struct Axis {
    size_t size = 1;
    Offsets strides{};
  };

  Walk() = default;
  /// `strides` has a list for each of up to kOperands operands.
  Walk(const Shape& shape, const std::vector<Shape>& strides) {
    if (std::find(shape.begin(), shape.end(), 0) != shape.end()) return;
    size_ = 1;
    for (size_t index = 0; index < shape.size(); size_ *= shape[index++]) {
      if (shape[index] == 1) continue;
      Axis axis{static_cast<size_t>(shape[index]), {}};
      for (size_t i = 0; i < strides.size(); ++i) axis.strides.at(i) = strides[i].at(index);
      if (size_ == 1 || advanced({}, axis, axis.size) == inner_.strides) {
        axis.size *= inner_.size;
      } else {
        outer_.push_back(inner_);
      }
      inner_ = axis;
    }
  }

  /// The number of positions.
  size_t size() const { return size_; }
  /// The merged axes: a device kernel takes these as its argument. A row is one pass along `inner`.
  const Axis& inner() const { return inner_; }
  const std::vector<Axis>& outer() const { return outer_; }
  size_t rows() const { return size_ / inner_.size; }

  /// Takes one of `outer()` out of the walk, for a kernel that crosses it by itself.
  Axis remove(size_t axis) {
    const Axis removed = outer_.at(axis);
    outer_.erase(outer_.begin() + static_cast<int64_t>(axis));
    size_ /= removed.size;
    return removed;
  }

  /// Where a row starts in each operand.
  Offsets locate(size_t row) const {
    Offsets offsets{};
    for (size_t axis = outer_.size(); axis-- > 0; row /= outer_[axis].size) {
      offsets = advanced(offsets, outer_[axis], row % outer_[axis].size);
    }
    return offsets;
  }

  /// Calls `body(offsets, position, count)` for each row's part of the positions [begin, end).
  template <class Body>
  void for_each(size_t begin, size_t end, const Body& body) const {
    while (begin < end) {
      // Rows along the last outer axis follow by addition; only the others need division.
      const size_t first = begin < inner_.size ? 0 : begin / inner_.size;
      size_t column = begin - (first * inner_.size);
      size_t left = outer_.empty() ? 1 : outer_.back().size - (first % outer_.back().size);
      for (Offsets row = locate(first); left != 0 && begin < end; --left, column = 0) {
        const size_t count = std::min(inner_.size - column, end - begin);
        body(advanced(row, inner_, column), begin, count);
        begin += count;
        if (left > 1) row = advanced(row, outer_.back(), 1);
      }
    }
  }

 private:
  static Offsets advanced(Offsets offsets, const Axis& axis, int64_t steps) {
    for (size_t i = 0; i < kOperands; ++i) offsets[i] += axis.strides[i] * steps;
    return offsets;
  }

  std::vector<Axis> outer_;
  Axis inner_;
  size_t size_ = 0;
};

}  // namespace backplane::plugin
