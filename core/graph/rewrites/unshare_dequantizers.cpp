#include <unordered_set>

#include "graph/rewrites/rules.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

/// Many merged dequantisers have as many readers, so a copy cannot afford all their origins.
Node copy_of(Node& node) {
  constexpr size_t kMaxOrigins = 16;
  std::vector<int32_t> origins = std::exchange(node.origins, {});
  Node copy = node;
  copy.origins.assign(origins.begin(), origins.begin() + std::min(origins.size(), kMaxOrigins));
  node.origins = std::move(origins);
  return copy;
}

}  // namespace

void unshare_dequantizers(Graph& graph) {
  // For each dequantised value, its node among `nodes`, and whether a reader has taken that.
  std::unordered_map<ValueId, std::pair<size_t, bool>> sources;
  const std::unordered_set<ValueId> outputs(graph.outputs.begin(), graph.outputs.end());
  std::vector<Node> nodes;
  for (Node& node : graph.nodes) {
    std::unordered_map<ValueId, ValueId> own;
    for (ValueId& input : node.inputs) {
      const auto source = sources.find(input);
      if (source == sources.end()) continue;
      auto& [index, taken] = source->second;
      const auto [mine, is_first_read] = own.try_emplace(input, input);
      if (is_first_read && std::exchange(taken, true)) {
        Node copy = copy_of(nodes[index]);
        copy.name = concat(copy.name, "/copy_", nodes.size());
        mine->second =
            graph.add_value(concat(graph[input].name, ":", nodes.size()), graph[input].facts);
        copy.outputs = {mine->second};
        nodes.push_back(std::move(copy));
      }
      input = mine->second;
    }
    if (node.op == "DequantizeLinear" && !graph[node.outputs[0]].constant) {
      sources[node.outputs[0]] = {nodes.size(), outputs.contains(node.outputs[0])};
    }
    nodes.push_back(std::move(node));
  }
  graph.nodes = std::move(nodes);
}

}  // namespace bp
