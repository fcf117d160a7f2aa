// A tree ensemble as a file gives it, checked, and in one form for all three ops.
#pragma once

#include "ml/base/attributes.hpp"

namespace ml {

/// The most branches between a root and a leaf. docs/classic-models.md states the same number.
constexpr uint32_t kMaxDepth = 65'536;

/// With the numbers that TreeEnsemble gives them, but for `leaf`.
enum class Mode : uint8_t { at_most, below, at_least, above, equal, unequal, member, leaf };
/// Likewise.
enum class Aggregate { average, sum, min, max };

struct Vote {
  uint32_t target;
  double weight;
};

struct TreeNode {
  double threshold = 0;
  uint32_t feature = 0;
  uint32_t if_true = 0, if_false = 0;  ///< Indices into Ensemble::nodes.
  uint32_t first = 0, last = 0;        ///< A leaf's votes, or the members of a branch's set.
  Mode mode = Mode::leaf;
  bool missing_is_true = false;
};

/// Branches may share children, as LightGBM's tests of categories do.
struct Ensemble {
  std::vector<TreeNode> nodes;
  std::vector<uint32_t> roots;
  /// The nodes that the roots reach: tree by tree, each once, and each after its children.
  std::vector<uint32_t> order;
  std::vector<Vote> votes;
  std::vector<double> members;
  size_t targets = 0;
  Aggregate aggregate = Aggregate::sum;
};

/// For TreeEnsembleRegressor and TreeEnsembleClassifier, whose nodes have a tree's id and their
/// own. The names of the votes' attributes start with `prefix`.
Ensemble read_by_ids(const bp::Node& op, const std::string& prefix, size_t targets);
/// For TreeEnsemble, whose branches and leaves go by their positions.
Ensemble read_by_positions(const bp::Node& op, size_t targets);

}  // namespace ml
