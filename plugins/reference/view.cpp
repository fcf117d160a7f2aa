#include "reference/view.hpp"

#include <algorithm>

namespace reference {
namespace {

/// The positions from this one to the end of its row, or `limit` if that is fewer.
Index run_length(const View& view, Index position, Index limit) {
  return std::min(limit, view.shape.back() - position % view.shape.back());
}

template <class T>
void load_view(Value from, const View& view, Index first, Index count, T* to) {
  if (view.shape.empty()) return load(from, view.offset, count, to);
  for (Index done = 0; done < count;) {
    const Index length = run_length(view, first + done, count - done);
    load(from, view.at(first + done), length, to + done, view.strides.back());
    done += length;
  }
}

}  // namespace

Shape shape_of(Value value) { return value.shape().to_vector(); }

Shape dims(Value value, Index first, Index last) {
  last = std::clamp<Index>(last, 0, value.rank());
  return {value.shape().begin() + std::min(first, last), value.shape().begin() + last};
}

Index product(const Shape& shape) {
  Index result = 1;
  for (const Index size : shape) result = times(result, size);
  return result;
}

Index extent(Value value, Index first, Index last) { return product(dims(value, first, last)); }

Shape listed_axes(Shape axes, Index rank, Index absent) {
  for (Index& axis : axes) axis = wrap_index("axis", axis, rank);
  if (!axes.empty()) return axes;
  for (Index axis = 0; axis < absent; ++axis) axes.push_back(axis);
  return axes;
}

Shape unravel(Index index, const Shape& shape) {
  Shape coordinates(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    coordinates[axis] = index % shape[axis];
    index /= shape[axis];
  }
  return coordinates;
}

View::View(Shape dense) : shape(std::move(dense)), strides(shape.size(), 1) {
  for (Index axis = rank() - 1; axis > 0; --axis) {
    strides[axis - 1] = times(strides[axis], shape[axis]);
  }
}

View::View(Value value) : View(shape_of(value)) {}

View::View(Shape shape, Shape strides, Index offset)
    : shape(std::move(shape)), strides(std::move(strides)), offset(offset) {}

View View::broadcast(const Shape& to) const {
  View result(to, Shape(to.size(), 0), offset);
  for (Index back = 1; back <= rank(); ++back) {
    const Index size = shape[rank() - back];
    if (size == 1) continue;
    if (back > result.rank() || size != to[result.rank() - back]) {
      invalid("an input's shape does not broadcast to the output's");
    }
    result.strides[result.rank() - back] = strides[rank() - back];
  }
  return result;
}

View View::permuted(const Shape& order) const {
  View result({}, {}, offset);
  for (const Index axis : order) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

View View::sliced(Index axis, Index first, Index count, Index step) const {
  View result = *this;
  result.offset += first * strides[axis];
  result.shape[axis] = count;
  // A step that is never taken can be any number.
  if (count > 1) result.strides[axis] *= step;
  return result;
}

View View::merged() const {
  View result({}, {}, offset);
  for (Index axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (result.rank() > 0 && result.strides.back() == times(strides[axis], shape[axis])) {
      result.shape.back() = times(result.shape.back(), shape[axis]);
      result.strides.back() = strides[axis];
    } else {
      result.shape.push_back(shape[axis]);
      result.strides.push_back(strides[axis]);
    }
  }
  return result.rank() == 0 ? View({1}, {0}, offset) : result;
}

Index View::at(Index position) const {
  Index element = offset;
  for (Index axis = rank() - 1; axis >= 0 && position > 0; --axis) {
    element += position % shape[axis] * strides[axis];
    position /= shape[axis];
  }
  return element;
}

void load(Value from, const View& view, Index first, Index count, double* to) {
  load_view(from, view, first, count, to);
}

void load(Value from, const View& view, Index first, Index count, int64_t* to) {
  load_view(from, view, first, count, to);
}

Reals broadcast_reals(Value value, const Shape& shape, double absent) {
  Reals result(product(shape), absent);
  if (value) load(value, View(value).broadcast(shape).merged(), 0, product(shape), result.data());
  return result;
}

void move_view(const Task& task, Value to, const View& to_view, Value from, const View& from_view) {
  const View target = to_view.merged();
  const View source = from_view.merged();
  const auto move_range = [&](Index begin, Index end) {
    while (begin < end) {
      const Index length = run_length(target, begin, run_length(source, begin, end - begin));
      move_elements(to, target.at(begin), from, source.at(begin), length, target.strides.back(),
                    source.strides.back());
      begin += length;
    }
  };
  // Packed elements share bytes, which two threads must not write.
  if (bits(to.dtype()) < 8) return move_range(0, product(target.shape));
  task.for_ranges(product(target.shape), 1, move_range);
}

void move_view(const Task& task, Value to, Value from, const View& from_view) {
  move_view(task, to, View(to), from, from_view);
}

void move_by_coordinates(const Task& task, const std::vector<Shape>& sources) {
  const Value y = task.output(0);
  const View x(task.input(0));
  task.for_ranges(count(y), 1, [&](Index begin, Index end) {
    for (Index i = begin; i < end; ++i) {
      Index element = 0;
      for (Index axis = x.rank() - 1, rest = i; axis >= 0; rest /= y.dim(axis--)) {
        element += sources[axis][rest % y.dim(axis)] * x.strides[axis];
      }
      move_elements(y, i, task.input(0), element, 1);
    }
  });
}

Lanes::Lanes(Value value, Index axis)
    : outer(extent(value, 0, axis)), length(value.dim(axis)), step(extent(value, axis + 1)) {}

void map_lanes(const Task& task, Index axis, const std::function<void(Reals&)>& change) {
  const Lanes lanes(task.input(0), axis);
  task.for_ranges(lanes.count(), lanes.length, [&](Index begin, Index end) {
    Reals lane(lanes.length);
    for (Index i = begin; i < end; ++i) {
      load(task.input(0), lanes.start(i), lanes.length, lane.data(), lanes.step);
      change(lane);
      store(task.output(0), lanes.start(i), lanes.length, lane.data(), lanes.step);
    }
  });
}

}  // namespace reference
