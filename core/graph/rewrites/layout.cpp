#include "graph/rewrites/layout.hpp"

#include "graph/op_table.hpp"

namespace bp {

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
  const Node* earlier = producer(behind_views(*this, value), "Transpose");
  ValueId unmoved = Layout(dims(value)).is(perm) ? value : kAbsent;
  if (earlier != nullptr && rank(earlier->inputs[0]) >= 0) {
    const Dims first = dims(earlier->inputs[0]);
    Layout layout(first);
    if (layout.transpose(first, permutation(*this, *earlier)) &&
        layout.transpose(dims(value), perm) && layout.is(axis_range(0, std::ssize(first)))) {
      unmoved = earlier->inputs[0];
    }
  }
  const ValueId view = unmoved == kAbsent ? kAbsent : reshape(unmoved, result);
  return view != kAbsent ? view : op("Transpose", {value}, {{"perm", std::move(perm)}});
}

}  // namespace bp
