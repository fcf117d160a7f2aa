// Ops that pick elements by their values.
#include "reference/ops/selection.hpp"

#include <algorithm>
#include <map>

#include "reference/kernels.hpp"
#include "reference/view.hpp"

namespace reference {

Ints largest_keys(const Ints& keys, Index k) {
  Ints order(keys.size());
  for (Index i = 0; i < std::ssize(order); ++i) order[i] = i;
  std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](Index a, Index b) {
    return keys[a] != keys[b] ? keys[a] > keys[b] : a < b;
  });
  order.resize(k);
  return order;
}

namespace {

/// ArgMax and ArgMin. Both pick a NaN if there is one.
void arg_extreme(const Task& task) {
  const Value x = task.input(0);
  const Lanes lanes(x, task.axis());
  const bool last = task.flag("select_last_index");
  if (lanes.length == 0) invalid("an empty axis has no largest or smallest element");
  Ints keys = order_keys(x);
  if (task.op() == "ArgMin") {
    const bool has_nan = !is_integer(x.dtype());
    for (int64_t& key : keys) key = has_nan && key == INT64_MAX ? key : ~key;
  }
  Ints best(lanes.count());
  for (Index lane = 0; lane < lanes.count(); ++lane) {
    const int64_t* first = &keys[lanes.start(lane)];
    for (Index i = 1; i < lanes.length; ++i) {
      const int64_t top = first[best[lane] * lanes.step];
      if (first[i * lanes.step] > top || (last && first[i * lanes.step] == top)) best[lane] = i;
    }
  }
  write(task.output(0), best);
}

void top_k(const Task& task) {
  const Value x = task.input(0);
  const Lanes from(x, task.axis());
  const Lanes to(task.output(0), task.axis());
  const int64_t flip = task.flag("largest") ? 0 : -1;
  const Ints keys = order_keys(x);
  task.for_ranges(from.count(), from.length, [&](Index begin, Index end) {
    Ints line(from.length);
    for (Index lane = begin; lane < end; ++lane) {
      const Index first = from.start(lane);
      for (Index i = 0; i < from.length; ++i) line[i] = keys[first + i * from.step] ^ flip;
      const Ints order = largest_keys(line, to.length);
      store(task.output(1), to.start(lane), to.length, order.data(), to.step);
      for (Index i = 0; i < to.length; ++i) {
        move_elements(task.output(0), to.start(lane) + i * to.step, x, first + order[i] * from.step,
                      1);
      }
    }
  });
}

Ints nonzero_places(Value value) {
  const Reals values = reals(value);
  Ints places;
  for (Index i = 0; i < std::ssize(values); ++i) {
    if (values[i] != 0) places.push_back(i);
  }
  return places;
}

void non_zero(const Task& task) {
  const Shape shape = shape_of(task.input(0));
  const Ints places = nonzero_places(task.input(0));
  const Index found = std::ssize(places);
  const Value y = task.shaped_output(0, {std::ssize(shape), found});
  for (Index i = 0; i < found; ++i) {
    store(y, i, std::ssize(shape), unravel(places[i], shape).data(), found);
  }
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

  /// Makes output 0 of the chosen slices.
  void take(const Task& task, const Ints& chosen) const {
    Shape taken = shape;
    taken[axis] = std::ssize(chosen);
    const Value y = task.shaped_output(0, taken);
    for (Index next = 0, o = 0; next < count(y); ++o) {
      for (const Index slice : chosen) {
        move_elements(y, next, task.input(0), (o * length + slice) * inner, inner);
        next += inner;
      }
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
  const Ints chosen = nonzero_places(task.input(1));
  if (!chosen.empty()) check_range("selected index", chosen.back(), 0, slices.length - 1);
  slices.take(task, chosen);
}

void unique(const Task& task) {
  const Slices slices(task);
  const Ints keys = order_keys(task.input(0));
  std::map<Ints, Ints> equal;
  for (Index slice = 0; slice < slices.length; ++slice) {
    Ints key;
    for (Index o = 0; o < slices.outer; ++o) {
      const auto first = keys.begin() + (o * slices.length + slice) * slices.inner;
      key.insert(key.end(), first, first + slices.inner);
    }
    equal[std::move(key)].push_back(slice);
  }
  std::vector<const Ints*> groups;
  Ints earliness;
  for (const auto& [key, members] : equal) {
    groups.push_back(&members);
    earliness.push_back(task.flag("sorted") ? 0 : -members[0]);
  }
  Ints firsts;
  Ints counts;
  Ints inverse(slices.length);
  for (const Index group : largest_keys(earliness, std::ssize(groups))) {
    for (const Index member : *groups[group]) inverse[member] = std::ssize(firsts);
    firsts.push_back(groups[group]->front());
    counts.push_back(std::ssize(*groups[group]));
  }
  slices.take(task, firsts);
  write(task.shaped_output(1, {std::ssize(firsts)}), firsts);
  write(task.shaped_output(2, {slices.length}), inverse);
  write(task.shaped_output(3, {std::ssize(counts)}), counts);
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
