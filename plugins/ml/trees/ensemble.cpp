#include "ml/trees/ensemble.hpp"

#include <tuple>

namespace ml {
namespace {

using Ints = bp::Span<const int64_t>;
/// Says which node of the file an index stands for.
using NodeName = std::function<std::string(uint32_t)>;

/// Leaves room in 32 bits for the layout, which may need four steps for each node or member.
constexpr size_t kMaxEntries = size_t{1} << 27U;

void require_few(size_t count) {
  if (count > kMaxEntries) bp::invalid("it has over 2^27 nodes, weights or members of sets");
}

Ints ints(const bp::Node& op, const std::string& name, size_t count) {
  const Ints values = op.get_ints(name.c_str());
  require_size(name, values.size(), count);
  return values;
}

uint32_t below(int64_t value, size_t end, const char* what) {
  if (value >= 0 && static_cast<size_t>(value) < end) return value;
  bp::invalid(std::string(what) + " has " + std::to_string(value) +
              ", and must be at least 0 and below " + std::to_string(end));
}

/// Fills in what both forms store alike. The nodes have their modes.
void read_tests(const bp::Node& op, const char* thresholds, std::vector<TreeNode>& nodes) {
  const Ints features = ints(op, "nodes_featureids", nodes.size());
  const Ints missing = op.get_ints("nodes_missing_value_tracks_true");
  const std::vector<double> values = reals(op, thresholds);
  require_size(thresholds, values.size(), nodes.size());
  if (!missing.empty())
    require_size("nodes_missing_value_tracks_true", missing.size(), nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].mode == Mode::leaf) continue;
    nodes[i].feature = below(features[i], INT32_MAX, "nodes_featureids");
    nodes[i].threshold = values[i];
    nodes[i].missing_is_true = !missing.empty() && missing[i] != 0;
  }
}

/// Sets `order`, by a search that needs no recursion and visits a shared node once.
void order_nodes(Ensemble& ensemble, const NodeName& name) {
  constexpr uint32_t kUnseen = UINT32_MAX;
  constexpr uint32_t kOnPath = UINT32_MAX - 1;
  std::vector<uint32_t> depths(ensemble.nodes.size(), kUnseen);
  std::vector<uint32_t> path;
  const auto enter = [&](uint32_t index) {
    if (depths[index] == kOnPath) bp::invalid(name(index) + " is part of a cycle");
    if (depths[index] != kUnseen) return false;
    depths[index] = kOnPath;
    path.push_back(index);
    return true;
  };
  for (const uint32_t root : ensemble.roots) {
    for (enter(root); !path.empty();) {
      const uint32_t index = path.back();
      const TreeNode& node = ensemble.nodes[index];
      const bool leaf = node.mode == Mode::leaf;
      if (!leaf && (enter(node.if_true) || enter(node.if_false))) continue;
      depths[index] = leaf ? 0 : 1 + std::max(depths[node.if_true], depths[node.if_false]);
      if (depths[index] > kMaxDepth) {
        bp::invalid("the tree from " + name(root) + " is over the limit of " +
                    std::to_string(kMaxDepth) + " branches deep");
      }
      ensemble.order.push_back(index);
      path.pop_back();
    }
  }
}

std::string id_text(int64_t tree, int64_t id) {
  return "node " + std::to_string(id) + " of tree " + std::to_string(tree);
}

/// Finds a node by its tree's id and its own.
class NodeIds {
 public:
  NodeIds(Ints trees, Ints ids) {
    entries_.reserve(ids.size());
    for (uint32_t i = 0; i < ids.size(); ++i) entries_.push_back({trees[i], ids[i], i});
    if (!std::is_sorted(entries_.begin(), entries_.end(), before)) {
      std::sort(entries_.begin(), entries_.end(), before);
    }
    for (size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (i > 0 && !before(entries_[i - 1], entry)) {
        bp::invalid(id_text(entry.tree, entry.id) + " is listed twice");
      }
      if (i == 0 || entries_[i - 1].tree != entry.tree) roots_.push_back(entry.index);
      roots_.back() = std::min(roots_.back(), entry.index);
    }
    std::sort(roots_.begin(), roots_.end());
  }

  /// The first node that the file lists of each tree.
  const std::vector<uint32_t>& roots() const { return roots_; }

  /// Ids mostly count from 0, so a node of the tree of the last one found needs no search.
  uint32_t find(int64_t tree, int64_t id, const char* attribute) {
    size_t at = origin_ + static_cast<size_t>(id);
    const auto found = [&] {
      return at < entries_.size() && entries_[at].tree == tree && entries_[at].id == id;
    };
    if (!found()) {
      at = std::lower_bound(entries_.begin(), entries_.end(), Entry{tree, id, 0}, before) -
           entries_.begin();
      if (!found()) {
        bp::invalid(std::string(attribute) + " names " + id_text(tree, id) + ", which is missing");
      }
      origin_ = at - static_cast<size_t>(id);
    }
    return entries_[at].index;
  }

 private:
  struct Entry {
    int64_t tree, id;
    uint32_t index;
  };
  static bool before(const Entry& a, const Entry& b) {
    return std::tie(a.tree, a.id) < std::tie(b.tree, b.id);
  }

  std::vector<Entry> entries_;
  std::vector<uint32_t> roots_;
  size_t origin_ = 0;
};

/// Groups the votes by leaf. Old exporters gave some to branches, where they count for nothing.
void read_votes(const bp::Node& op, const std::string& prefix, NodeIds& index, Ensemble& ensemble) {
  const std::vector<double> weights = reals(op, prefix + "weights");
  const std::string ids_name = prefix + "nodeids";
  const std::string targets_name = prefix + "ids";
  const Ints trees = ints(op, prefix + "treeids", weights.size());
  const Ints ids = ints(op, ids_name, weights.size());
  const Ints targets = ints(op, targets_name, weights.size());
  require_few(weights.size());
  std::vector<uint32_t> owners(weights.size());
  for (size_t i = 0; i < owners.size(); ++i) {
    owners[i] = index.find(trees[i], ids[i], ids_name.c_str());
    ++ensemble.nodes[owners[i]].last;
  }
  uint32_t start = 0;
  for (TreeNode& node : ensemble.nodes) {
    node.first = start;
    start += std::exchange(node.last, start);
  }
  ensemble.votes.resize(weights.size());
  for (size_t i = 0; i < owners.size(); ++i) {
    const uint32_t target = below(targets[i], ensemble.targets, targets_name.c_str());
    ensemble.votes[ensemble.nodes[owners[i]].last++] = {target, weights[i]};
  }
}

/// The sets follow each other, in the order of their branches, with a NaN after each.
void read_sets(const bp::Node& op, Ensemble& ensemble) {
  ensemble.members = reals(op, "membership_values");
  require_few(ensemble.members.size());
  uint32_t next = 0;
  for (TreeNode& node : ensemble.nodes) {
    if (node.mode != Mode::member) continue;
    if (next >= ensemble.members.size()) bp::invalid("membership_values has too few sets");
    node.first = next;
    while (next < ensemble.members.size() && !std::isnan(ensemble.members[next])) ++next;
    node.last = next++;
  }
}

}  // namespace

Ensemble read_by_ids(const bp::Node& op, const std::string& prefix, size_t targets) {
  const Ints trees = op.get_ints("nodes_treeids");
  const size_t count = trees.size();
  if (count == 0) bp::invalid("it has no trees");
  require_few(count);
  const Ints ids = ints(op, "nodes_nodeids", count);
  const Ints if_true = ints(op, "nodes_truenodeids", count);
  const Ints if_false = ints(op, "nodes_falsenodeids", count);
  const auto modes = op.get_strings("nodes_modes");
  require_size("nodes_modes", modes.size(), count);

  Ensemble ensemble;
  ensemble.targets = targets;
  ensemble.nodes.resize(count);
  NodeIds index(trees, ids);
  for (size_t i = 0; i < count; ++i) {
    const size_t mode = position(
        modes[i],
        {"LEAF", "BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"},
        "nodes_modes");
    if (mode == 0) continue;
    TreeNode& node = ensemble.nodes[i];
    node.mode = static_cast<Mode>(mode - 1);
    node.if_true = index.find(trees[i], if_true[i], "nodes_truenodeids");
    node.if_false = index.find(trees[i], if_false[i], "nodes_falsenodeids");
  }
  read_tests(op, "nodes_values", ensemble.nodes);
  read_votes(op, prefix, index, ensemble);
  ensemble.roots = index.roots();
  order_nodes(ensemble, [&](uint32_t i) { return id_text(trees[i], ids[i]); });
  return ensemble;
}

Ensemble read_by_positions(const bp::Node& op, size_t targets) {
  const std::vector<int64_t> modes = tensor_ints(op, "nodes_modes");
  const std::vector<double> weights = reals(op, "leaf_weights");
  const size_t branches = modes.size();
  require_few(branches + weights.size());

  Ensemble ensemble;
  ensemble.targets = targets;
  ensemble.nodes.resize(branches);
  for (size_t i = 0; i < branches; ++i) {
    ensemble.nodes[i].mode =
        static_cast<Mode>(below(modes[i], static_cast<size_t>(Mode::leaf), "nodes_modes"));
  }
  const auto link = [&](const char* name, const char* flags, uint32_t TreeNode::* child) {
    const Ints children = ints(op, name, branches);
    const Ints is_leaf = ints(op, flags, branches);
    for (size_t i = 0; i < branches; ++i) {
      ensemble.nodes[i].*child = is_leaf[i] != 0
                                     ? branches + below(children[i], weights.size(), name)
                                     : below(children[i], branches, name);
    }
  };
  link("nodes_truenodeids", "nodes_trueleafs", &TreeNode::if_true);
  link("nodes_falsenodeids", "nodes_falseleafs", &TreeNode::if_false);
  read_tests(op, "nodes_splits", ensemble.nodes);
  read_sets(op, ensemble);

  const Ints leaf_targets = ints(op, "leaf_targetids", weights.size());
  for (uint32_t i = 0; i < weights.size(); ++i) {
    ensemble.nodes.push_back({.first = i, .last = i + 1});
    ensemble.votes.push_back({below(leaf_targets[i], targets, "leaf_targetids"), weights[i]});
  }
  for (const int64_t root : op.get_ints("tree_roots")) {
    ensemble.roots.push_back(below(root, branches, "tree_roots"));
  }
  if (ensemble.roots.empty()) bp::invalid("it has no trees");
  require_few(ensemble.roots.size());
  order_nodes(ensemble, [](uint32_t i) { return "node " + std::to_string(i); });
  return ensemble;
}

}  // namespace ml
