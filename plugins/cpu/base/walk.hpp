// Shapes, strides, and a walk over several strided operands at once.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "base/machine.hpp"

namespace backplane::cpu {

using Shape = std::vector<int64_t>;

inline size_t width_of(DType dtype) { return bp::bits(dtype) / 8; }
inline int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }

/// The number of elements in the dimensions [first, last) of a value.
size_t elements_in(bp::Value value, int64_t first, int64_t last);
/// In elements.
Shape dense_strides(const Shape& shape);
/// The strides that broadcast a value to a rank. All zero for one that is left out.
Shape broadcast_strides(bp::Value value, size_t rank);

/// Visits the positions of a shape in row-major order. Axes that every operand can cross in one
/// stride are merged, so that the innermost one is as long as it can be.
class Walk {
 public:
  static constexpr size_t kOperands = 3;
  using Offsets = std::array<int64_t, kOperands>;

  struct Axis {
    size_t size = 1;
    Offsets strides{};
  };

  Walk() = default;
  /// `strides` has a list for each operand.
  Walk(const Shape& shape, const std::vector<Shape>& strides);

  size_t size() const { return size_; }
  const Axis& inner() const { return inner_; }
  const std::vector<Axis>& outer() const { return outer_; }
  /// Takes one of `outer()` out of the walk.
  Axis remove(size_t axis);

  /// Calls `body(offsets, position, count)` for each stretch of the innermost axis that lies in
  /// the positions [begin, end).
  template <class Body>
  void for_each(size_t begin, size_t end, const Body& body) const {
    while (begin < end) {
      // Rows along the last outer axis follow by addition; only the others need division.
      size_t column = begin < inner_.size ? begin : begin % inner_.size;
      size_t rows = 1;
      Offsets row = outer_.empty() ? Offsets{} : locate(begin / inner_.size, rows);
      for (; rows != 0 && begin < end; --rows, column = 0) {
        const size_t count = std::min(inner_.size - column, end - begin);
        body(advanced(row, inner_, column), begin, count);
        begin += count;
        if (rows > 1) row = advanced(row, outer_.back(), 1);
      }
    }
  }

  /// The offsets of a row. `left` gets the rows from this one to the end of the last outer axis.
  Offsets locate(size_t row, size_t& left) const;

 private:
  static Offsets advanced(Offsets offsets, const Axis& axis, size_t steps) {
    for (size_t i = 0; i < kOperands; ++i) {
      offsets[i] += axis.strides[i] * static_cast<int64_t>(steps);
    }
    return offsets;
  }

  std::vector<Axis> outer_;
  Axis inner_;
  size_t size_ = 0;
};

}  // namespace backplane::cpu
