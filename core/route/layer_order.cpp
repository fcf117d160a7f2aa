// A depth-first walk from the deepest output, which takes the deepest operand first, leaves each
// side branch just before its reader. What only other outputs need follows the last node it reads.
#include "route/layer_order.hpp"

#include <algorithm>
#include <numeric>

namespace bp {
namespace {

class LayerOrder {
 public:
  explicit LayerOrder(const Graph& graph) : operands_(graph.nodes.size()), keys_(operands_.size()) {
    const Uses uses(graph);
    std::vector<int32_t> depths(operands_.size());
    const auto depth = [&](int32_t n) { return depths[n]; };
    for (int32_t n = 0; n < std::ssize(operands_); ++n) {
      bool is_read = false;
      for (const ValueId id : graph.nodes[n].outputs)
        is_read = is_read || (id != kAbsent && !uses.readers[id].empty());
      if (!is_read) roots_.push_back(n);
      for (const ValueId id : graph.nodes[n].inputs) {
        if (id == kAbsent || uses.producer[id] < 0) continue;
        operands_[n].push_back(uses.producer[id]);
        if (!graph[id].constant) depths[n] = std::max(depths[n], depth(uses.producer[id]) + 1);
      }
      std::ranges::stable_sort(operands_[n], std::greater<>(), depth);
    }
    std::ranges::stable_sort(roots_, std::greater<>(), depth);
  }

  std::vector<int32_t> find() {
    for (const int32_t root : roots_) walk(root);
    std::vector<int32_t> order(keys_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int32_t n) { return keys_[n]; });
    return order;
  }

 private:
  /// Nodes are sorted by the one that they follow, and then by when the walk left them.
  using Key = std::pair<int32_t, int32_t>;
  static constexpr int32_t kUnseen = 0;

  void walk(int32_t root) {
    const int32_t first = count_ + 1;
    int32_t anchor = kUnseen;
    std::vector<int32_t> found;
    for (std::vector<std::pair<int32_t, size_t>> open{{root, 0}}; !open.empty();) {
      const auto [n, done] = open.back();
      if (done == operands_[n].size()) {
        ++count_;
        keys_[n] = {count_, count_};
        found.push_back(n);
        open.pop_back();
        continue;
      }
      ++open.back().second;
      const int32_t operand = operands_[n][done];
      if (keys_[operand].second == kUnseen) {
        open.emplace_back(operand, 0);
      } else if (keys_[operand].second < first) {
        anchor = std::max(anchor, keys_[operand].first);
      }
    }
    if (anchor == kUnseen) return;
    for (const int32_t n : found) keys_[n].first = anchor;
  }

  std::vector<std::vector<int32_t>> operands_;  ///< For each node, those that it reads.
  std::vector<int32_t> roots_;
  std::vector<Key> keys_;
  int32_t count_ = 0;
};

}  // namespace

void order_by_layers(Graph& graph) {
  std::vector<Node> nodes;
  for (const int32_t n : LayerOrder(graph).find()) nodes.push_back(std::move(graph.nodes[n]));
  graph.nodes = std::move(nodes);
  for (Node& node : graph.nodes) std::ranges::for_each(node.bodies, order_by_layers);
}

}  // namespace bp
