// Ops that rearrange elements by their position alone.
#include <algorithm>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

void transpose(const Task& task) {
  const Value x = task.input(0);
  Shape order = listed_axes(task.list("perm"), x.rank(), x.rank());
  if (task.get_ints("perm").empty()) std::reverse(order.begin(), order.end());
  move_view(task, task.output(0), x, View(x).permuted(order));
}

void expand(const Task& task) {
  const Value y = task.output(0);
  move_view(task, y, task.input(0), View(task.input(0)).broadcast(shape_of(y)));
}

void tile(const Task& task) {
  const View x(task.input(0));
  View repeated({}, {});
  for (Index axis = 0; axis < x.rank(); ++axis) {
    repeated.shape.push_back(task.output(0).dim(axis) / x.shape[axis]);
    repeated.strides.push_back(0);
    repeated.shape.push_back(x.shape[axis]);
    repeated.strides.push_back(x.strides[axis]);
  }
  move_view(task, task.output(0), task.input(0), repeated);
}

void concat(const Task& task) {
  const Value y = task.output(0);
  const Index axis = task.axis();
  Index first = 0;
  for (size_t i = 0; i < task.num_inputs(); ++i) {
    const Value x = task.input(i);
    if (count(x) == 0) continue;
    move_view(task, y, View(y).sliced(axis, first, x.dim(axis)), x, View(x));
    first += x.dim(axis);
  }
}

void split(const Task& task) {
  const Value x = task.input(0);
  const Index axis = task.axis();
  const auto parts = static_cast<Index>(task.num_outputs());
  // An output that is left out has no shape to take its size from.
  Shape sizes = ints(task.input(1));
  sizes.resize(parts, (x.dim(axis) + parts - 1) / parts);
  Index first = 0;
  for (Index i = 0; i < parts; ++i) {
    const Value y = task.output(i);
    if (y) move_view(task, y, x, View(x).sliced(axis, first, y.dim(axis)));
    first += y ? y.dim(axis) : sizes[i];
  }
}

void slice(const Task& task) {
  const Value x = task.input(0);
  const Ints starts = ints(task.input(1));
  const Ints steps = ints(task.input(4));
  const Shape axes = listed_axes(ints(task.input(3)), x.rank(), count(task.input(1)));
  View view(x);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Index size = x.dim(axes[i]);
    const Index first =
        std::clamp<Index>(starts[i] < 0 ? starts[i] + size : starts[i], 0, size - 1);
    view = view.sliced(axes[i], first, task.output(0).dim(axes[i]), steps.empty() ? 1 : steps[i]);
  }
  move_view(task, task.output(0), x, view);
}

/// Copies the input to where it overlaps the output, when it starts at `before` there.
void place(const Task& task, const Shape& before) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  View source(x);
  View target(y);
  for (Index axis = 0; axis < x.rank(); ++axis) {
    const Index first = std::max<Index>(0, before[axis]);
    const Index size = std::min(y.dim(axis), before[axis] + x.dim(axis)) - first;
    if (size <= 0) return;
    source = source.sliced(axis, first - before[axis], size);
    target = target.sliced(axis, first, size);
  }
  move_view(task, y, target, x, source);
}

/// Where a coordinate outside [0, size) takes its value from.
Index fold_inside(Index at, Index size, std::string_view mode) {
  if (mode == "edge" || size == 1) return std::clamp<Index>(at, 0, size - 1);
  const Index period = mode == "wrap" ? size : 2 * (size - 1);
  at = (at % period + period) % period;
  return at < size ? at : period - at;
}

/// Negative pads crop first, and the rest is repeated from what remains.
void pad_from_inside(const Task& task, const Shape& before, std::string_view mode) {
  const Value y = task.output(0);
  const View x(task.input(0));
  std::vector<Shape> sources(x.rank());
  for (Index axis = 0; axis < x.rank(); ++axis) {
    const Index first = std::max<Index>(0, -before[axis]);
    const Index size = std::min(x.shape[axis], y.dim(axis) - before[axis]) - first;
    if (size <= 0) invalid("only mode 'constant' can pad an empty axis");
    for (Index at = 0; at < y.dim(axis); ++at) {
      sources[axis].push_back(first + fold_inside(at - before[axis] - first, size, mode));
    }
  }
  move_by_coordinates(task, sources);
}

void pad(const Task& task) {
  const Value y = task.output(0);
  const Ints pads = ints(task.input(1));
  const Shape axes = listed_axes(ints(task.input(3)), y.rank(), count(task.input(1)) / 2);
  Shape before(y.rank());
  for (size_t i = 0; i < axes.size(); ++i) before[axes[i]] = pads[i];
  const std::string_view mode = task.get_string("mode");
  if (mode != "constant") return pad_from_inside(task, before, mode);
  if (count(task.input(2)) > 0) {
    move_elements(y, 0, task.input(2), 0, count(y), 1, 0);
  } else {
    fill_with_zeros(y);
  }
  place(task, before);
}

void center_crop_pad(const Task& task) {
  Shape before = shape_of(task.output(0));
  for (Index axis = 0; axis < task.output(0).rank(); ++axis) {
    before[axis] = (before[axis] - task.input(0).dim(axis)) / 2;
  }
  fill_with_zeros(task.output(0));
  place(task, before);
}

/// The deep side of DepthToSpace or SpaceToDepth, in the order of the wide side's elements.
View deep_view(const Task& task, Value deep) {
  const Index block = task.get_int("blocksize");
  const Index channels = deep.dim(1) / (block * block);
  if (task.get_string("mode") == "CRD") {
    return View(Shape{deep.dim(0), channels, block, block, deep.dim(2), deep.dim(3)})
        .permuted({0, 1, 4, 2, 5, 3});
  }
  return View(Shape{deep.dim(0), block, block, channels, deep.dim(2), deep.dim(3)})
      .permuted({0, 3, 4, 1, 5, 2});
}

void depth_to_space(const Task& task) {
  move_view(task, task.output(0), task.input(0), deep_view(task, task.input(0)));
}

void space_to_depth(const Task& task) {
  const Value y = task.output(0);
  move_view(task, y, deep_view(task, y), task.input(0), View(task.input(0)));
}

void trilu(const Task& task) {
  const Value y = task.output(0);
  const Index rows = y.dim(-2);
  const Index columns = y.dim(-1);
  const Index k = std::clamp(int_scalar(task.input(1)), -rows, columns);
  const bool upper = task.flag("upper");
  fill_with_zeros(y);
  for (Index line = 0; line < count(y) / columns; ++line) {
    const Index edge = std::clamp<Index>(line % rows + k + (upper ? 0 : 1), 0, columns);
    const Index first = line * columns + (upper ? edge : 0);
    move_elements(y, first, task.input(0), first, upper ? columns - edge : edge);
  }
}

void reverse_sequence(const Task& task) {
  const Value x = task.input(0);
  const Value y = task.output(0);
  const Index batch_axis = task.get_int("batch_axis");
  const Index time_axis = task.get_int("time_axis");
  const Ints lengths = ints(task.input(1));
  move_elements(y, 0, x, 0, count(y));
  for (Index b = 0; b < x.dim(batch_axis); ++b) {
    check_range("sequence length", lengths[b], 0, x.dim(time_axis));
    const View sequence = View(x).sliced(batch_axis, b, 1);
    move_view(task, y, sequence.sliced(time_axis, 0, lengths[b]), x,
              sequence.sliced(time_axis, lengths[b] - 1, lengths[b], -1));
  }
}

}  // namespace

void add_movement(Kernels& kernels) {
  kernels.add("CenterCropPad", center_crop_pad);
  kernels.add("Concat", concat);
  kernels.add("DepthToSpace", depth_to_space);
  kernels.add("Expand", expand);
  kernels.add("Pad", pad);
  kernels.add("ReverseSequence", reverse_sequence);
  kernels.add("Slice", slice);
  kernels.add("SpaceToDepth", space_to_depth);
  kernels.add("Split", split);
  kernels.add("Tile", tile);
  kernels.add("Transpose", transpose);
  kernels.add("Trilu", trilu);
}

}  // namespace reference
