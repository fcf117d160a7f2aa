#include "graph/rewrites/layout.hpp"

#include <algorithm>

#include "graph/op_table.hpp"

namespace bp {
namespace {

/// A part of an axis of each of two shapes that view the same elements.
struct Factor {
  Dim extent;
  std::array<int64_t, 2> axes;
};

/// Outermost first. Empty if an axis of one shape ends inside an axis of the other, unevenly.
std::vector<Factor> common_factors(std::array<Dims, 2> shapes) {
  std::vector<Factor> factors;
  for (std::array<int64_t, 2> at{};;) {
    for (const size_t i : {0, 1}) {
      while (at[i] < std::ssize(shapes[i]) && shapes[i][at[i]] == 1) ++at[i];
    }
    const bool ended = at[0] == std::ssize(shapes[0]);
    if (ended != (at[1] == std::ssize(shapes[1]))) return {};
    if (ended) return factors;
    Dim* part = &shapes[0][at[0]];
    Dim* whole = &shapes[1][at[1]];
    if (*part == 0 || *whole == 0) return {};
    if (!exact_div(*whole, *part)) std::swap(part, whole);
    const std::optional<Dim> rest = exact_div(*whole, *part);
    if (!rest) return {};
    factors.push_back({std::exchange(*part, 1), at});
    *whole = *rest;
  }
}

}  // namespace

Layout::Layout(Dims extents) : extents_(std::move(extents)) {
  for (int64_t axis = 0; axis < std::ssize(extents_); ++axis) {
    if (extents_[axis] != 1) order_.push_back(axis);
  }
}

bool Layout::transpose(const Dims& from, const Shape& perm) {
  std::vector<Shape> groups(from.size());
  size_t next = 0;
  for (size_t i = 0; i < from.size(); ++i) {
    for (Dim product = 1; product != from[i]; ++next) {
      if (next == order_.size()) return false;
      groups[i].push_back(order_[next]);
      product = product * extents_[order_[next]];
    }
  }
  if (next != order_.size() || perm.size() != from.size()) return false;
  order_.clear();
  for (const int64_t i : perm) order_.insert(order_.end(), groups[i].begin(), groups[i].end());
  return true;
}

bool Layout::is(const Shape& order) const {
  Shape moving = order;
  std::erase_if(moving, [&](int64_t axis) { return extents_[axis] == 1; });
  return moving == order_;
}

Shape Layout::order() const {
  Shape all;
  for (int64_t axis = 0; axis < std::ssize(extents_); ++axis) {
    if (extents_[axis] == 1) all.push_back(axis);
  }
  all.insert(all.end(), order_.begin(), order_.end());
  return all;
}

Shape inverse(const Shape& perm) {
  Shape result(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) result[perm[i]] = i;
  return result;
}

Shape permutation(const Builder& builder, const Node& transpose) {
  const int rank = builder.rank(transpose.inputs[0]);
  const auto given = transpose.get_ints("perm");
  Shape perm;
  for (int i = 0; i < rank; ++i) {
    perm.push_back(given.empty() ? rank - 1 - i : from_front(given[i], rank));
  }
  return perm;
}

bool is_view(const Node* node) {
  return node != nullptr && node->def != nullptr && node->def->is(kView);
}

ValueId behind_views(const Editor& editor, ValueId value) {
  for (int step = 0; step < kMaxLookBack && is_view(editor.producer(value)); ++step) {
    value = editor.producer(value)->inputs[0];
  }
  return value;
}

std::optional<JoinedTransposes> join_transposes(const Editor& editor, ValueId value,
                                                const Shape& perm) {
  const Node* earlier = editor.producer(behind_views(editor, value), "Transpose");
  if (earlier == nullptr || editor.rank(earlier->inputs[0]) < 0) return {};
  const Shape first = permutation(editor, *earlier);
  std::vector<Factor> factors =
      common_factors({permuted(editor.dims(earlier->inputs[0]), first), editor.dims(value)});
  if (factors.empty()) return {};

  // The factors in the source's order, and then the place of each in the result's.
  Shape order = axis_range(0, std::ssize(factors));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return first[factors[i].axes[0]]; });
  Shape last = axis_range(0, std::ssize(factors));
  const Shape moved = inverse(perm);
  std::ranges::stable_sort(last, {}, [&](int64_t i) { return moved[factors[i].axes[1]]; });
  const Shape places = permuted(inverse(last), order);

  JoinedTransposes joined{earlier->inputs[0], {}, {}};
  Shape starts;
  for (size_t i = 0; i < order.size(); ++i) {
    if (i == 0 || places[i] != places[i - 1] + 1) {
      joined.extents.emplace_back(1);
      starts.push_back(places[i]);
    }
    joined.extents.back() = joined.extents.back() * factors[order[i]].extent;
  }
  joined.perm = axis_range(0, std::ssize(starts));
  std::ranges::sort(joined.perm, {}, [&](int64_t i) { return starts[i]; });
  return joined;
}

ValueId Editor::reshape(ValueId value, const Dims& extents) {
  for (int step = 0;; ++step) {
    if (graph()[value].facts.shape == extents) return value;
    if (step == kMaxLookBack || !is_view(producer(value))) break;
    value = producer(value)->inputs[0];
  }
  const ValueId target = shape(extents);
  return target == kAbsent ? kAbsent : op("Reshape", {value, target}, {{"allowzero", 1}});
}

ValueId Editor::transpose(ValueId value, Shape perm) {
  const Dims result = permuted(dims(value), perm);
  if (const Node* inner = producer(value, "Transpose"); inner && rank(inner->inputs[0]) >= 0) {
    perm = permuted(permutation(*this, *inner), perm);
    value = inner->inputs[0];
  }
  if (perm == axis_range(0, std::ssize(perm))) return value;

  // Perhaps the elements end up as they lie already, here or behind views and another Transpose.
  ValueId unmoved = Layout(dims(value)).is(perm) ? value : kAbsent;
  if (const auto joined = join_transposes(*this, value, perm); joined && joined->perm.size() < 2) {
    unmoved = joined->source;
  }
  const ValueId view = unmoved == kAbsent ? kAbsent : reshape(unmoved, result);
  return view != kAbsent ? view : op("Transpose", {value}, {{"perm", std::move(perm)}});
}

}  // namespace bp
