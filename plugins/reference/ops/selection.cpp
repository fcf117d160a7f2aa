// Ops that pick elements by their values.
#include <map>
#include <queue>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// Calls `body(place, key)` for each element of a lane.
template <class Body>
void for_each_key(Value x, const Lanes& lanes, Index lane, const Body& body) {
  for_pieces<int64_t>(lanes.length, [&](Index first, Ints& keys) {
    load_keys(x, lanes.start(lane) + first * lanes.step, std::ssize(keys), keys.data(), lanes.step);
    for (const int64_t key : keys) body(first++, key);
  });
}

/// ArgMax and ArgMin. Both pick a NaN if there is one.
void arg_extreme(const Task& task) {
  const Value x = task.input(0);
  const Lanes lanes(x, task.axis());
  const bool last = task.flag("select_last_index");
  const bool smallest = task.op() == "ArgMin";
  const bool has_nan = !is_integer(x.dtype());
  if (lanes.length == 0) invalid("an empty axis has no largest or smallest element");
  task.for_ranges(lanes.count(), lanes.length, [&](Index begin, Index end) {
    for (Index lane = begin; lane < end; ++lane) {
      Index best = 0;
      int64_t top = INT64_MIN;
      for_each_key(x, lanes, lane, [&](Index place, int64_t key) {
        if (smallest && !(has_nan && key == INT64_MAX)) key = ~key;
        if (key < top || (key == top && !last)) return;
        top = key;
        best = place;
      });
      store(task.output(0), lane, 1, &best);
    }
  });
}

void top_k(const Task& task) {
  const Value x = task.input(0);
  const Lanes from(x, task.axis());
  const Lanes to(task.output(0), task.axis());
  const int64_t flip = task.flag("largest") ? -1 : 0;
  if (to.length == 0) return;
  task.for_ranges(from.count(), from.length, [&](Index begin, Index end) {
    // Keys and places. The smaller is the better, so the worst so far is on top.
    std::priority_queue<std::pair<int64_t, Index>> best;
    for (Index lane = begin; lane < end; ++lane) {
      for_each_key(x, from, lane, [&](Index place, int64_t key) {
        if (place >= to.length) {
          if ((key ^ flip) >= best.top().first) return;
          best.pop();
        }
        best.emplace(key ^ flip, place);
      });
      for (; !best.empty(); best.pop()) {
        const Index at = to.start(lane) + (std::ssize(best) - 1) * to.step;
        const Index place = best.top().second;
        store(task.output(1), at, 1, &place);
        move_elements(task.output(0), at, x, from.start(lane) + place * from.step, 1);
      }
    }
  });
}

/// Calls `body(place)` for each element that is not zero.
template <class Body>
void for_each_nonzero(Value value, const Body& body) {
  for_pieces<double>(count(value), [&](Index first, Reals& piece) {
    load(value, first, std::ssize(piece), piece.data());
    for (Index i = 0; i < std::ssize(piece); ++i) {
      if (piece[i] != 0) body(first + i);
    }
  });
}

void non_zero(const Task& task) {
  const Value x = task.input(0);
  Index found = 0;
  for_each_nonzero(x, [&](Index) { ++found; });
  auto* y = task.shaped_output(0, {x.rank(), found}).data<int64_t>();
  const Shape shape = shape_of(x);
  Index next = 0;
  for_each_nonzero(x, [&](Index place) {
    for (Index axis = std::ssize(shape); axis-- > 0; place /= shape[axis]) {
      y[axis * found + next] = place % shape[axis];
    }
    ++next;
  });
}

/// Input 0 as slices along its `axis`, or as single elements without that attribute.
struct Slices {
  explicit Slices(const Task& task)
      : shape(task.attribute("axis") != nullptr ? shape_of(task.input(0))
                                                : Shape{count(task.input(0))}),
        axis(task.attribute("axis") != nullptr ? task.axis() : 0),
        outer(extent(task.input(0), 0, axis)),
        length(shape[axis]),
        inner(View(shape).strides[axis]) {}

  /// Output 0, with room for so many slices.
  Value shaped_output(const Task& task, Index slices) const {
    Shape taken = shape;
    taken[axis] = slices;
    return task.shaped_output(0, taken);
  }

  /// Copies a slice of `x` to a place in `y`.
  void move(Value y, Index place, Value x, Index slice) const {
    for (Index o = 0; inner > 0 && o < outer; ++o) {
      move_elements(y, (o * y.dim(axis) + place) * inner, x, (o * length + slice) * inner, inner);
    }
  }

  /// Calls `body(slice, keys)` for each slice.
  template <class Body>
  void for_each(Value x, const Body& body) const {
    Ints keys(outer * inner);
    for (Index slice = 0; slice < length; ++slice) {
      for (Index o = 0; inner > 0 && o < outer; ++o) {
        load_keys(x, (o * length + slice) * inner, inner, &keys[o * inner]);
      }
      body(slice, keys);
    }
  }

  Shape shape;
  Index axis;
  Index outer;
  Index length;
  Index inner;
};

void compress(const Task& task) {
  const Slices slices(task);
  Index found = 0;
  // As in ONNX Runtime, what a condition says past the end is ignored.
  for_each_nonzero(task.input(1), [&](Index slice) { found += slice < slices.length ? 1 : 0; });
  const Value y = slices.shaped_output(task, found);
  Index next = 0;
  for_each_nonzero(task.input(1), [&](Index slice) {
    if (slice < slices.length) slices.move(y, next++, task.input(0), slice);
  });
}

void unique(const Task& task) {
  struct Group {
    Index first;
    Index place;  ///< In the result.
    Index size;
  };
  const Value x = task.input(0);
  const Slices slices(task);
  std::map<Ints, Group> groups;
  slices.for_each(x, [&](Index slice, const Ints& keys) {
    ++groups.try_emplace(keys, Group{slice, std::ssize(groups), 0}).first->second.size;
  });
  const Index found = std::ssize(groups);
  const Value y = slices.shaped_output(task, found);
  const Value firsts = task.shaped_output(1, {found});
  const Value inverse = task.shaped_output(2, {slices.length});
  const Value sizes = task.shaped_output(3, {found});
  const bool sorted = task.flag("sorted");
  Index rank = 0;
  for (auto& [keys, group] : groups) {
    if (sorted) group.place = rank++;
    slices.move(y, group.place, x, group.first);
    store(firsts, group.place, 1, &group.first);
    store(sizes, group.place, 1, &group.size);
  }
  if (!inverse) return;
  slices.for_each(
      x, [&](Index slice, const Ints& keys) { store(inverse, slice, 1, &groups.at(keys).place); });
}

}  // namespace

void add_selection(Kernels& kernels) {
  kernels.add("ArgMax", arg_extreme);
  kernels.add("ArgMin", arg_extreme);
  kernels.add("Compress", compress);
  kernels.add("NonZero", non_zero);
  kernels.add("TopK", top_k);
  kernels.add("Unique", unique);
}

}  // namespace reference
