#include "ml/trees/layout.hpp"

#include <unordered_map>

namespace ml {
namespace {

constexpr uint32_t kNoTarget = UINT32_MAX;

bool is_summed(const Ensemble& ensemble) {
  return ensemble.aggregate == Aggregate::sum || ensemble.aggregate == Aggregate::average;
}

/// For each node, the one target of the leaves under it. Empty if some node has several, or a
/// leaf has several votes.
std::vector<uint32_t> sole_targets(const Ensemble& ensemble) {
  std::vector<uint32_t> targets(ensemble.nodes.size(), kNoTarget);
  for (const uint32_t index : ensemble.order) {
    const TreeNode& node = ensemble.nodes[index];
    if (node.mode == Mode::leaf) {
      if (node.last - node.first > 1) return {};
      if (node.last > node.first) targets[index] = ensemble.votes[node.first].target;
      continue;
    }
    const auto [least, most] = std::minmax(targets[node.if_true], targets[node.if_false]);
    if (least != most && most != kNoTarget) return {};
    targets[index] = least;
  }
  return targets;
}

bool is_dense(const Ensemble& ensemble) {
  return std::all_of(ensemble.order.begin(), ensemble.order.end(), [&](uint32_t index) {
    const TreeNode& node = ensemble.nodes[index];
    if (node.mode != Mode::leaf) return true;
    uint32_t next = node.first;
    while (next < node.last && ensemble.votes[next].target == next - node.first) ++next;
    return next - node.first == ensemble.targets;
  });
}

template <class Real>
class Packer {
 public:
  explicit Packer(const Ensemble& ensemble)
      : ensemble_(ensemble),
        targets_(is_summed(ensemble) ? sole_targets(ensemble) : std::vector<uint32_t>()),
        packed_(ensemble.nodes.size()) {}

  Layout<Real> run() && {
    out_.dense = is_summed(ensemble_) && is_dense(ensemble_);
    out_.steps.reserve(ensemble_.order.size());
    if (targets_.empty()) out_.starts.push_back(0);
    std::vector<bool> done(ensemble_.nodes.size());
    auto next = ensemble_.order.begin();
    for (const uint32_t root : ensemble_.roots) {
      for (; !done[root]; done[*next++] = true) packed_[*next] = pack(ensemble_.nodes[*next]);
      const uint32_t target = targets_.empty() || targets_[root] == kNoTarget ? 0 : targets_[root];
      out_.trees.push_back({place(packed_[root].step), packed_[root].depth, target});
    }
    return std::move(out_);
  }

 private:
  using Key = KeyOf<Real>;
  using Step = typename Layout<Real>::Step;
  static constexpr Key kGreatest = std::numeric_limits<Key>::max();

  /// A step whose children have their places. Each of its parents gets a copy.
  struct Subtree {
    Step step{};
    uint32_t depth = 0;
  };

  uint32_t place(Step step) {
    const auto index = static_cast<uint32_t>(out_.steps.size());
    if (step.column == 0) step.next = index;
    out_.steps.push_back(step);
    return index;
  }

  Subtree fork(uint32_t column, Key threshold, const Subtree& low, const Subtree& high) {
    const uint32_t next = place(low.step);
    place(high.step);
    return {{threshold, column, next}, 1 + std::max(low.depth, high.depth)};
  }

  uint32_t column(uint32_t feature, bool missing_is_high) {
    const auto [found, is_new] = columns_.try_emplace((2 * feature) + (missing_is_high ? 1 : 0));
    if (is_new) {
      out_.columns.push_back({feature, missing_is_high ? kGreatest : 0});
      out_.features = std::max<size_t>(out_.features, feature + 1);
      found->second = out_.columns.size() * kLanes;
    }
    return found->second;
  }

  Subtree pack(const TreeNode& node) {
    switch (node.mode) {
      case Mode::leaf: return leaf(node);
      case Mode::member:
        return membership(node, ensemble_.members.data() + node.first, node.last - node.first);
      case Mode::equal:
      case Mode::unequal: return membership(node, &node.threshold, 1);
      default: return comparison(node);
    }
  }

  /// A sum starts at -0, which any vote changes, since adding 0 takes that sign off a weight.
  Subtree leaf(const TreeNode& node) {
    if (!targets_.empty()) {
      const bool votes = node.first < node.last;
      const Real weight = votes ? static_cast<Real>(ensemble_.votes[node.first].weight) + 0 : -0.0F;
      return {{std::bit_cast<Key>(weight), 0, 0}};
    }
    for (uint32_t i = node.first; i < node.last; ++i) {
      const Vote& vote = ensemble_.votes[i];
      if (vote.weight != 0 || !out_.dense) out_.votes.push_back({vote.target, vote.weight + 0});
    }
    out_.starts.push_back(out_.votes.size());
    return {{static_cast<Key>(out_.starts.size() - 2), 0, 0}};
  }

  /// Exact even for a threshold that lies between two values of Real.
  Subtree comparison(const TreeNode& node) {
    const bool true_is_high = node.mode == Mode::at_least || node.mode == Mode::above;
    const bool equal_is_high = node.mode == Mode::at_least || node.mode == Mode::below;
    const auto nearest = static_cast<Real>(node.threshold);
    const bool nearest_is_high =
        nearest > node.threshold || (equal_is_high && nearest == node.threshold);
    Key threshold = to_key(nearest) - (nearest_is_high ? 1 : 0);
    if (std::isnan(nearest)) threshold = true_is_high ? kGreatest - 1 : 0;
    return fork(column(node.feature, node.missing_is_true == true_is_high), threshold,
                packed_[true_is_high ? node.if_false : node.if_true],
                packed_[true_is_high ? node.if_true : node.if_false]);
  }

  Subtree membership(const TreeNode& node, const double* members, size_t count) {
    const bool negated = node.mode == Mode::unequal;
    Subtree sides[] = {packed_[negated ? node.if_true : node.if_false],
                       packed_[negated ? node.if_false : node.if_true]};
    // A key is in the set if it is above an odd number of these.
    std::vector<Key> bounds;
    for (size_t i = 0; i < count; ++i) {
      const auto member = static_cast<Real>(members[i]);
      if (member == members[i]) bounds.push_back(to_key(member));
    }
    std::sort(bounds.begin(), bounds.end());
    bounds.erase(std::unique(bounds.begin(), bounds.end()), bounds.end());
    for (size_t i = 0, size = bounds.size(); i < size; ++i) bounds.push_back(bounds[i] - 1);
    // NaN is unequal to everything, wherever missing values go.
    if (node.missing_is_true && !negated) {
      bounds.push_back(0);
      std::swap(sides[0], sides[1]);
    }
    std::sort(bounds.begin(), bounds.end());
    return search(column(node.feature, false), bounds, 0, bounds.size(), sides);
  }

  /// For keys that are above at least `least` of the bounds, and at most `most`.
  Subtree search(uint32_t column, const std::vector<Key>& bounds, size_t least, size_t most,
                 const Subtree* sides) {
    if (least == most) return sides[least % 2];
    const size_t middle = (least + most) / 2;
    const Subtree low = search(column, bounds, least, middle, sides);
    return fork(column, bounds[middle], low, search(column, bounds, middle + 1, most, sides));
  }

  const Ensemble& ensemble_;
  std::vector<uint32_t> targets_;
  std::vector<Subtree> packed_;
  std::unordered_map<uint32_t, uint32_t> columns_;
  Layout<Real> out_;
};

}  // namespace

template <class Real>
Layout<Real> lay_out(const Ensemble& ensemble) {
  return Packer<Real>(ensemble).run();
}

template Layout<float> lay_out(const Ensemble&);
template Layout<double> lay_out(const Ensemble&);

}  // namespace ml
