#include "exec/sequence.hpp"

namespace bp {

struct Sequence::Branch {
  std::shared_ptr<const Branch> left;
  std::shared_ptr<const Tensor> item;
  std::shared_ptr<const Branch> right;
  size_t size;
};

namespace {

using Tree = std::shared_ptr<const Sequence::Branch>;
using Item = std::shared_ptr<const Tensor>;

size_t count(const Tree& tree) { return tree ? tree->size : 0; }
size_t weight(const Tree& tree) { return count(tree) + 1; }

Tree branch(const Tree& left, const Item& item, const Tree& right) {
  return std::make_shared<Sequence::Branch>(left, item, right, count(left) + 1 + count(right));
}

/// A weight-balanced tree: no side has over three times the other's weight. After one insertion or
/// removal, one rotation restores that, or two if the heavy side's inner part has twice its outer.
Tree balanced(const Tree& left, const Item& item, const Tree& right) {
  if (weight(right) > 3 * weight(left)) {
    const Tree& inner = right->left;
    if (weight(inner) < 2 * weight(right->right))
      return branch(branch(left, item, inner), right->item, right->right);
    return branch(branch(left, item, inner->left), inner->item,
                  branch(inner->right, right->item, right->right));
  }
  if (weight(left) > 3 * weight(right)) {
    const Tree& inner = left->right;
    if (weight(inner) < 2 * weight(left->left))
      return branch(left->left, left->item, branch(inner, item, right));
    return branch(branch(left->left, left->item, inner->left), inner->item,
                  branch(inner->right, item, right));
  }
  return branch(left, item, right);
}

Tree build(std::span<const Tensor> items) {
  if (items.empty()) return nullptr;
  const size_t middle = items.size() / 2;
  return branch(build(items.first(middle)), std::make_shared<Tensor>(items[middle]),
                build(items.subspan(middle + 1)));
}

const Item& find(const Tree& tree, size_t index) {
  const size_t before = count(tree->left);
  if (index == before) return tree->item;
  return index < before ? find(tree->left, index) : find(tree->right, index - before - 1);
}

Tree insert(const Tree& tree, size_t index, const Item& item) {
  if (!tree) return branch(nullptr, item, nullptr);
  const size_t before = count(tree->left);
  if (index <= before) return balanced(insert(tree->left, index, item), tree->item, tree->right);
  return balanced(tree->left, tree->item, insert(tree->right, index - before - 1, item));
}

Tree erase(const Tree& tree, size_t index) {
  const size_t before = count(tree->left);
  if (index < before) return balanced(erase(tree->left, index), tree->item, tree->right);
  if (index > before)
    return balanced(tree->left, tree->item, erase(tree->right, index - before - 1));
  if (!tree->right) return tree->left;
  return balanced(tree->left, find(tree->right, 0), erase(tree->right, 0));
}

void list(const Tree& tree, std::vector<Tensor>& items) {
  if (!tree) return;
  list(tree->left, items);
  items.push_back(*tree->item);
  list(tree->right, items);
}

}  // namespace

Sequence::Sequence(std::span<const Tensor> items) : root_(build(items)) {}

size_t Sequence::size() const { return count(root_); }

const Tensor& Sequence::operator[](size_t index) const { return *find(root_, index); }

Sequence Sequence::inserted(size_t index, const Tensor& item) const {
  return Sequence(insert(root_, index, std::make_shared<Tensor>(item)));
}

Sequence Sequence::erased(size_t index) const { return Sequence(erase(root_, index)); }

std::vector<Tensor> Sequence::items() const {
  std::vector<Tensor> all;
  all.reserve(size());
  list(root_, all);
  return all;
}

}  // namespace bp
