// Following the axes of a tensor through views and transposes.
#pragma once

#include "graph/rewrites/editor.hpp"

namespace bp {

/// How far a rule looks back along a chain of nodes. It keeps the cost of a sweep linear.
constexpr int kMaxLookBack = 12;

/// The order in memory of some logical axes. A view changes nothing about it.
class Layout {
 public:
  /// The axes in their own order.
  explicit Layout(Dims extents);

  /// Applies a Transpose to a view of shape `from`. False if that would split a logical axis.
  bool transpose(const Dims& from, const Shape& perm);
  /// Whether the elements lie as they would with the axes in this order.
  bool is(const Shape& order) const;
  /// All the axes, outermost first.
  Shape order() const;

 private:
  Dims extents_;
  Shape order_;  ///< Without the axes of extent 1, which may be anywhere.
};

/// result[i] = items[perm[i]].
template <class List>
List permuted(const List& items, const Shape& perm) {
  List result;
  for (const int64_t axis : perm) result.push_back(items[axis]);
  return result;
}

Shape inverse(const Shape& perm);
/// The value that `value` is a view of, or else the value.
ValueId behind_views(const Editor& editor, ValueId value);
bool is_view(const Node* node);

/// A Transpose, views, and another Transpose, as one Transpose of as few axes as can be.
struct JoinedTransposes {
  ValueId source;
  Dims extents;  ///< The source's elements, seen with those axes. Under two, nothing moves.
  Shape perm;
};
/// For `value` transposed by `perm`. Nothing if no Transpose lies behind its views, or if those
/// views cut across that one's axes.
std::optional<JoinedTransposes> join_transposes(const Editor& editor, ValueId value,
                                                const Shape& perm);

}  // namespace bp
