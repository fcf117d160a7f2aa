#include "report/fusions.hpp"

#include <algorithm>

#include "graph/builder.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Whether the rewrites made an `op` from these nodes of the file.
bool is_raised(const Plan& plan, std::string_view op, std::span<const int32_t> origins) {
  const auto has_op = [&](int32_t origin) { return plan.model->nodes[origin].op == op; };
  return origins.size() > 1 && std::ranges::none_of(origins, has_op) &&
         is_one_of(op,
                   {"Attention", "Gelu", "GroupNormalization", "HardSwish", "LayerNormalization",
                    "RMSNormalization", "RaggedAttention", "RotaryEmbedding"});
}

}  // namespace

std::vector<Explanation::Fusion> list_fusions(const Plan& plan) {
  std::map<std::tuple<int, std::string, bool>, size_t> counts;
  each_graph(plan.main, [&](const GraphPlan& graph) {
    for (const Segment& segment : graph.segments) {
      for (const Step& step : segment.steps) {
        const int target = graph.placements[step.lead].target;
        std::string ops;
        size_t members = 0;
        for (const int32_t n : step.nodes) {
          if (graph.placements[n].role != Role::kernel) continue;
          const Node& node = graph.graph.nodes[n];
          ops += concat(members++ == 0 ? "" : "+", node.op);
          if (!node.decomposed && is_raised(plan, node.op, node.origins))
            ++counts[{target, node.op, true}];
        }
        if (members > 1) ++counts[{target, ops, false}];
      }
    }
  });
  std::vector<Explanation::Fusion> fusions;
  for (const auto& [key, count] : counts) {
    const auto& [target, ops, raised] = key;
    fusions.push_back({plan.targets[target].name, ops, raised, count});
  }
  std::ranges::stable_sort(fusions, std::greater<>(), [](const Explanation::Fusion& fusion) {
    return std::pair(fusion.raised, fusion.count);
  });
  return fusions;
}

std::vector<Explanation::Miss> list_near_misses(const Plan& plan,
                                                std::span<const Explanation::NodeEntry> nodes) {
  std::map<size_t, Explanation::Miss> by_node;
  const auto weight = [&](int32_t origin) {
    const OpDef* def = find_op(nodes[origin].node->op);
    return std::tuple(!nodes[origin].device.empty(), def != nullptr && def->is(kHeavy), origin);
  };
  each_graph(plan.main, [&](const GraphPlan& graph) {
    for (const NearMiss& miss : graph.near_misses) {
      if (miss.origins.empty()) continue;
      const auto node = static_cast<size_t>(std::ranges::max(miss.origins, {}, weight));
      if (!nodes[node].device.empty()) by_node.try_emplace(node, node, miss.op, miss.reason);
    }
  });
  std::vector<Explanation::Miss> misses;
  for (auto& [node, miss] : by_node) misses.push_back(std::move(miss));
  return misses;
}

}  // namespace bp
