// Shapes, and the ways to walk over a tensor: broadcast, permuted, sliced, or along one axis.
#pragma once

#include "reference/elements.hpp"

namespace reference {

Shape shape_of(Value value);
/// The dimensions from `first` up to `last`, or to the end.
Shape dims(Value value, Index first, Index last = INT64_MAX);
Index product(const Shape& shape);
/// The product of dims(value, first, last).
Index extent(Value value, Index first, Index last = INT64_MAX);
/// The listed axes, counted from the front; the first `absent` if none is listed.
Shape listed_axes(Shape axes, Index rank, Index absent);
/// The coordinates of a row-major index.
Shape unravel(Index index, const Shape& shape);

/// Says where each position of `shape` lies in a tensor. Positions are numbered row-major.
struct View {
  /// A dense tensor of this shape.
  explicit View(Shape dense);
  explicit View(Value value);
  View(Shape shape, Shape strides, Index offset = 0);

  Index rank() const { return static_cast<Index>(shape.size()); }
  View broadcast(const Shape& to) const;
  View permuted(const Shape& order) const;
  /// `count` positions of one axis, `step` apart.
  View sliced(Index axis, Index first, Index count, Index step = 1) const;
  /// The same walk with the fewest axes, and at least one.
  View merged() const;
  /// The element at a position.
  Index at(Index position) const;

  Shape shape;
  Shape strides;
  Index offset = 0;
};

/// Reads the elements at `count` positions from `first` on. Fastest with a merged view.
void load(Value from, const View& view, Index first, Index count, double* to);
void load(Value from, const View& view, Index first, Index count, int64_t* to);
/// Every element of the value, broadcast to a shape; `absent` if the value is left out.
Reals broadcast_reals(Value value, const Shape& shape, double absent = 0);
/// Moves elements between two views with as many positions.
void move_view(const Task& task, Value to, const View& to_view, Value from, const View& from_view);
/// Moves the elements of a view into the whole of `to`.
void move_view(const Task& task, Value to, Value from, const View& from_view);
/// Fills output 0 from input 0: coordinate `i` of an axis comes from `sources[axis][i]`.
void move_by_coordinates(const Task& task, const std::vector<Shape>& sources);

/// A tensor as the lines that run along one axis.
struct Lanes {
  Lanes(Value value, Index axis);

  Index count() const { return outer * step; }
  Index start(Index lane) const { return lane / step * length * step + lane % step; }

  Index outer;
  Index length;
  Index step;
};

/// Changes each lane of input 0 in place, as reals, and stores it in output 0.
void map_lanes(const Task& task, Index axis, const std::function<void(Reals&)>& change);

}  // namespace reference
