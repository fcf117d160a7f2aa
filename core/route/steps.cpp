// Fusion: plugins propose groups, and the core keeps those that leave the graph in a valid order.
#include <algorithm>
#include <queue>

#include "abi/abi_graph.hpp"
#include "graph/ops/history.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

class StepFormer {
 public:
  StepFormer(GraphPlan& plan, const PlanRequest& request)
      : plan_(plan),
        graph_(plan.graph),
        request_(request),
        fuses_(option_flag(request.options, "rewrite", true)),
        uses_(plan.graph),
        segment_of_(graph_.nodes.size(), -1),
        group_of_(graph_.nodes.size(), -1),
        offered_(graph_.nodes.size()),
        waiting_(graph_.nodes.size()),
        done_(graph_.nodes.size()) {
    for (int32_t s = 0; s < std::ssize(plan.segments); ++s) {
      for (const int32_t n : plan.segments[s].nodes) segment_of_[n] = s;
    }
  }

  void form(Segment& segment) {
    for (int target = 0; fuses_ && target < std::ssize(request_.targets); ++target) {
      if (request_.targets[target].declarations->group != nullptr) offer(segment, target);
    }
    order(segment);
  }

 private:
  class Proposals : public PlanningServices {
   public:
    Proposals(StepFormer& former, const AbiGraph& abi, std::span<const int32_t> offered)
        : PlanningServices(abi, former.graph_), former_(former), offered_(offered) {}

    void propose(std::span<const int32_t> nodes, const bp_kernel* kernel) override {
      std::vector<int32_t> members;
      for (const int32_t index : nodes) {
        if (index < 0 || index >= std::ssize(offered_)) {
          fail(BP_INVALID, "the proposed node ", index, " is not in the graph");
        }
        members.push_back(offered_[index]);
      }
      former_.accept(std::move(members), sized_copy(kernel));
    }

   private:
    StepFormer& former_;
    std::span<const int32_t> offered_;
  };

  Role role(int32_t n) const { return plan_.placements[n].role; }

  /// The weights' Cast and DequantizeLinear nodes that lead to this value.
  void add_foldable(ValueId value, int target, std::vector<int32_t>& nodes) {
    while (value != kAbsent && graph_[value].constant) {
      const int32_t n = uses_.producer[value];
      if (n < 0 || offered_[n]) return;
      if (graph_.nodes[n].op != "Cast" && graph_.nodes[n].op != "DequantizeLinear") return;
      // An older `group` would overlook what the op has gained since.
      const int32_t opset = request_.targets[target].declarations->opset;
      if (Node old = graph_.nodes[n]; !downgrade(graph_, old, opset).empty()) return;
      offered_[n] = true;
      nodes.push_back(n);
      value = graph_.nodes[n].inputs[0];
    }
  }

  std::vector<int32_t> offered_nodes(const Segment& segment, int target) {
    std::vector<int32_t> nodes;
    for (const int32_t n : segment.nodes) {
      const Node& node = graph_.nodes[n];
      const Placement& placement = plan_.placements[n];
      const bool kernel = role(n) == Role::kernel && placement.target == target &&
                          !is_data_shaped(node, placement) &&
                          !request_.refusals.ungrouped.contains(node.name);
      if (!kernel && (role(n) != Role::view || group_of_[n] >= 0)) continue;
      offered_[n] = true;
      nodes.push_back(n);
      for (const ValueId input : node.inputs) add_foldable(input, target, nodes);
    }
    std::ranges::sort(nodes);
    return nodes;
  }

  /// A node that only looks at a value's shape does not need it to be written.
  bool needed_outside(ValueId value, int32_t segment,
                      const std::function<bool(int32_t)>& inside) const {
    return uses_.is_output[value] || std::ranges::any_of(uses_.readers[value], [&](int32_t n) {
             return !inside(n) && (role(n) != Role::evaluated || segment_of_[n] != segment);
           });
  }

  void offer(const Segment& segment, int target) {
    const std::vector<int32_t> nodes = offered_nodes(segment, target);
    if (std::ranges::any_of(nodes, [&](int32_t n) { return role(n) == Role::kernel; })) {
      const AbiGraph abi(graph_, abi_members(plan_, nodes), [&](ValueId value) {
        return needed_outside(value, segment_of_[segment.nodes[0]],
                              [&](int32_t n) { return bool{offered_[n]}; });
      });
      const Frame frame(abi, graph_);
      Proposals proposals(*this, abi, nodes);
      const Target& device = request_.targets[target];
      const bp_call call = make_call(device, nullptr, frame, proposals);
      check_status(device.declarations->group(&call), device.name, " failed to group nodes");
    }
    for (const int32_t n : nodes) offered_[n] = false;
  }

  /// Whether a member reads on the host what another member makes on the device.
  bool needs_own_result_on_host(std::span<const int32_t> members) const {
    for (const int32_t n : members) {
      const Node& node = graph_.nodes[n];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kAbsent || graph_[node.inputs[i]].constant) continue;
        if (reads_on_host(node, plan_.placements[n].row, i) &&
            std::ranges::binary_search(members, uses_.producer[node.inputs[i]])) {
          return true;
        }
      }
    }
    return false;
  }

  void accept(std::vector<int32_t> members, const bp_kernel& kernel) {
    std::ranges::sort(members);
    members.erase(std::unique(members.begin(), members.end()), members.end());
    if (std::ranges::any_of(members, [&](int32_t n) { return group_of_[n] >= 0; })) return;
    const auto weight = [&](int32_t n) {
      const OpDef* def = graph_.nodes[n].def;
      return role(n) != Role::kernel
                 ? 0
                 : 1 + int{graph_.nodes[n].op != "Cast"} + int{def != nullptr && def->is(kHeavy)};
    };
    const auto lead = std::ranges::max_element(members, {}, weight);
    if (lead == members.end() || weight(*lead) == 0 || needs_own_result_on_host(members)) return;
    for (const int32_t n : members) {
      if (role(n) != Role::constant) group_of_[n] = static_cast<int32_t>(groups_.size());
    }
    const int32_t leader = *lead;
    groups_.push_back({std::move(members), leader, kernel, true, {}});
  }

  bool is_step(int32_t n, int32_t segment) const {
    return n >= 0 && segment_of_[n] == segment && role(n) != Role::evaluated;
  }

  /// The node that stands for the whole step of `n` in the order.
  int32_t unit(int32_t n) const { return group_of_[n] < 0 ? n : groups_[group_of_[n]].lead; }

  void count_waits(int32_t n) {
    for (const ValueId input : graph_.nodes[n].inputs) {
      const int32_t from = input == kAbsent ? -1 : uses_.producer[input];
      if (is_step(from, segment_of_[n]) && !done_[from] && unit(from) != unit(n))
        ++waiting_[unit(n)];
    }
  }

  Step step_of(int32_t n) const {
    if (group_of_[n] >= 0) return groups_[group_of_[n]];
    const bp_op* row = plan_.placements[n].row;
    return {
        {n}, n, row == nullptr || row->kernel == nullptr ? bp_kernel{} : *row->kernel, false, {}};
  }

  void finish(const Step& step) {
    for (const int32_t n : step.nodes) {
      if (role(n) == Role::constant) continue;
      done_[n] = true;
      for (const ValueId output : graph_.nodes[n].outputs) {
        if (output == kAbsent) continue;
        for (const int32_t reader : uses_.readers[output]) {
          if (!is_step(reader, segment_of_[n]) || unit(reader) == step.lead) continue;
          if (--waiting_[unit(reader)] == 0) ready_.push(unit(reader));
        }
      }
    }
  }

  void dissolve(int32_t group) {
    std::vector<int32_t> members = groups_[group].nodes;
    std::erase_if(members, [&](int32_t n) { return role(n) == Role::constant; });
    for (const int32_t n : members) {
      group_of_[n] = -1;
      waiting_[n] = 0;
    }
    for (const int32_t n : members) {
      count_waits(n);
      if (waiting_[n] == 0) ready_.push(n);
    }
  }

  /// When nothing is ready, the earliest node left has all its inputs, so its group is in the way.
  void order(Segment& segment) {
    std::vector<int32_t> nodes = segment.nodes;
    std::erase_if(nodes, [&](int32_t n) { return role(n) == Role::evaluated; });
    for (const int32_t n : nodes) count_waits(n);
    for (const int32_t n : nodes) {
      if (unit(n) == n && waiting_[n] == 0) ready_.push(n);
    }
    for (const int32_t earliest : nodes) {
      while (!done_[earliest]) {
        if (ready_.empty()) dissolve(group_of_[earliest]);
        segment.steps.push_back(step_of(ready_.top()));
        ready_.pop();
        finish(segment.steps.back());
      }
    }
    for (Step& step : segment.steps) list_outputs(step);
  }

  void list_outputs(Step& step) const {
    const auto inside = [&](int32_t n) { return std::ranges::binary_search(step.nodes, n); };
    for (const int32_t n : step.nodes) {
      for (const ValueId value : graph_.nodes[n].outputs) {
        if (value == kAbsent || role(n) == Role::constant) continue;
        if (!step.grouped || needed_outside(value, segment_of_[n], inside))
          step.outputs.push_back(value);
      }
    }
    std::ranges::sort(step.outputs);
  }

  GraphPlan& plan_;
  const Graph& graph_;
  const PlanRequest& request_;
  bool fuses_;
  Uses uses_;
  std::vector<int32_t> segment_of_;
  std::vector<int32_t> group_of_;
  std::vector<Step> groups_;
  std::vector<bool> offered_;
  std::vector<int32_t> waiting_;
  std::vector<bool> done_;
  std::priority_queue<int32_t, std::vector<int32_t>, std::greater<>> ready_;
};

}  // namespace

std::vector<AbiGraph::Member> abi_members(const GraphPlan& plan, std::span<const int32_t> nodes) {
  std::vector<AbiGraph::Member> members;
  for (const int32_t n : nodes) {
    const bool foldable = plan.placements[n].role == Role::constant;
    members.push_back(
        {&plan.graph.nodes[n], foldable ? nullptr : plan.placements[n].row, foldable});
  }
  return members;
}

void form_steps(GraphPlan& plan, const PlanRequest& request) {
  StepFormer former(plan, request);
  for (Segment& segment : plan.segments) former.form(segment);
}

}  // namespace bp
