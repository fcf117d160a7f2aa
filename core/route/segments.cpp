#include <algorithm>

#include "abi/abi_graph.hpp"
#include "graph/op_table.hpp"
#include "route/passes.hpp"

namespace bp {

bool is_data_shaped(const Node& node, const Placement& placement) {
  if (placement.role != Role::kernel) return false;
  return node.def == nullptr ? placement.row->infer != nullptr : node.def->is(kDataShaped);
}

void cut_segments(GraphPlan& plan) {
  // The first segment that can know each value's shape, and its elements.
  struct Known {
    size_t shape = 0;
    size_t elements = 0;
  };
  std::vector<Known> known(plan.graph.values.size());
  const auto needs_cut = [&](int32_t n) {
    const Node& node = plan.graph.nodes[n];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent) continue;
      const Known& input = known[node.inputs[i]];
      if ((reads_on_host(node, nullptr, i) ? input.elements : input.shape) >= plan.segments.size())
        return true;
    }
    return false;
  };
  std::vector<std::vector<int32_t>> claims(plan.claims.size());
  for (int32_t n = 0; n < std::ssize(plan.placements); ++n) {
    if (plan.placements[n].claim >= 0) claims[plan.placements[n].claim].push_back(n);
  }
  bool closed = true;
  for (int32_t n = 0; n < std::ssize(plan.graph.nodes); ++n) {
    const Node& node = plan.graph.nodes[n];
    const Placement& placement = plan.placements[n];
    if (placement.role == Role::constant) continue;
    // A claim stays in one segment, so its first node answers for all.
    const bool cut =
        closed || placement.role == Role::control ||
        (placement.claim < 0
             ? needs_cut(n)
             : std::ranges::any_of(std::exchange(claims[placement.claim], {}), needs_cut));
    if (cut) plan.segments.emplace_back();
    plan.segments.back().nodes.push_back(n);
    closed = placement.role == Role::control;
    const size_t next = plan.segments.size();
    for (const ValueId output : node.outputs) {
      if (output == kAbsent || placement.role == Role::evaluated) continue;
      known[output] = {is_data_shaped(node, placement) ? next : 0, next};
    }
  }
}

}  // namespace bp
