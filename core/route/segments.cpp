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
  bool closed = true;
  for (int32_t n = 0; n < std::ssize(plan.graph.nodes); ++n) {
    const Node& node = plan.graph.nodes[n];
    const Placement& placement = plan.placements[n];
    if (placement.role == Role::constant) continue;
    bool cut = closed || placement.role == Role::control;
    for (size_t i = 0; i < node.inputs.size() && !cut; ++i) {
      if (node.inputs[i] == kAbsent) continue;
      const Known& input = known[node.inputs[i]];
      cut =
          (reads_on_host(node, nullptr, i) ? input.elements : input.shape) >= plan.segments.size();
    }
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
