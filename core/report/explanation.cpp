#include "report/explanation.hpp"

#include <algorithm>

#include "graph/op_table.hpp"
#include "report/fusions.hpp"
#include "route/budget.hpp"
#include "route/match.hpp"
#include "route/transfers.hpp"

namespace bp {
namespace {

std::string target_name(const Plan& plan, int target) {
  if (target != kHost) return plan.targets[target].name;
  const auto host = std::ranges::find_if(plan.targets, &Target::host_memory);
  return host == plan.targets.end() ? "cpu:0" : host->name;
}

const char* kernelless_reason(How how) {
  if (how == How::folded) return "constant";
  return how == How::shape ? "only shapes are computed or changed"
                           : "it has no effect on the outputs";
}

bool is_heavy(const OpDef* def) { return def != nullptr && def->is(kHeavy); }

class NodeExplainer {
 public:
  NodeExplainer(const Plan& plan, std::vector<Explanation::NodeEntry>& entries)
      : plan_(plan), files_(plan.model->nodes), entries_(entries), best_(files_.size()) {
    for (size_t i = 0; i < files_.size(); ++i) {
      Explanation::NodeEntry& entry = entries_.emplace_back();
      entry.node = &files_[i];
      entry.how = plan.default_how[i];
      entry.reason = kernelless_reason(entry.how);
    }
  }

  void add(const GraphPlan& graph, const Step& step) {
    const Placement& lead = graph.placements[step.lead];
    const int32_t principal = principal_of(graph.graph.nodes[step.lead]);
    for (const int32_t n : step.nodes) {
      const Node& node = graph.graph.nodes[n];
      const Placement& placement =
          graph.placements[n].role == Role::constant ? lead : graph.placements[n];
      for (const int32_t origin : node.origins) {
        // Constants and shape arithmetic stay what they are when a pattern takes them in.
        const bool own_op = files_[origin].op == node.op;
        const How how = plan_.default_how[origin];
        if (!own_op && (how == How::folded || how == How::shape)) continue;
        const int score = closeness(node, placement, files_[origin]);
        if (score <= best_[origin]) continue;
        best_[origin] = score;
        fill(entries_[origin], graph.graph, node, placement, own_op);
        const bool fused = principal >= 0 && principal != origin &&
                           placement.role == Role::kernel && (step.grouped || !node.decomposed);
        entries_[origin].fused_into = fused ? files_[principal].name : "";
      }
    }
  }

 private:
  /// Of the nodes that do a file node's work, the one with the highest score speaks for it.
  static int closeness(const Node& node, const Placement& placement, const FileNode& file) {
    const bool own_op = file.op == node.op;
    const bool heavy = is_heavy(node.def) == is_heavy(find_op(file.op));
    const bool computes = placement.role != Role::view && placement.how != How::shape;
    const bool moves = node.def != nullptr && node.def->is(kMovement);
    return 1 + (own_op ? 16 : 0) + (computes ? 8 : 0) + (moves ? 0 : 4) + (heavy ? 2 : 0) +
           (placement.how == How::rerouted ? 1 : 0);
  }

  /// The file's node that gives its name to the work of `node`.
  int32_t principal_of(const Node& node) const {
    const auto rank = [&](int32_t origin) {
      if (plan_.default_how[origin] != How::skipped) return 0;
      return files_[origin].op == node.op ? 3 : 1 + int{is_heavy(find_op(files_[origin].op))};
    };
    return node.origins.empty() ? -1 : *std::ranges::max_element(node.origins, {}, rank);
  }

  void fill(Explanation::NodeEntry& entry, const Graph& graph, const Node& node,
            const Placement& placement, bool own_op) const {
    entry.how = placement.how;
    entry.ran_as = node.op;
    entry.reason = placement.reason;
    if (entry.how == How::shape) {
      entry.reason = kernelless_reason(entry.how);
      return;
    }
    entry.dtype = name(main_dtype(graph, node));
    entry.device = placement.role == Role::control ? "core" : plan_.targets[placement.target].name;
    // A raised op that was taken apart again has only gone back to the file's own nodes.
    if (entry.how == How::decomposed && own_op) entry.how = How::native;
    if (entry.how == How::decomposed && entry.reason.empty()) {
      entry.reason = concat(entry.device, " lacks it as one op, and runs it as simpler ones");
    }
  }

  const Plan& plan_;
  const std::vector<FileNode>& files_;
  std::vector<Explanation::NodeEntry>& entries_;
  std::vector<int> best_;
};

/// The casts and transposes that the planner added go where the nodes that they serve have gone.
void follow_with_added_nodes(const GraphPlan& graph, std::vector<int>& targets) {
  const Uses uses(graph.graph);
  const auto moved = [&](int32_t n) {
    return n >= 0 && targets[n] == 0 && graph.placements[n].target != 0;
  };
  for (size_t n = 0; n < targets.size(); ++n) {
    const Node& node = graph.graph.nodes[n];
    if (graph.placements[n].role != Role::kernel || !node.origins.empty()) continue;
    if (node.inputs.empty() || node.inputs[0] == kAbsent) continue;
    const auto& readers = uses.readers[node.outputs[0]];
    if (moved(uses.producer[node.inputs[0]]) ||
        (!readers.empty() && std::ranges::all_of(readers, moved))) {
      targets[n] = 0;
    }
  }
}

/// The number of transfers if the first device also had `op`.
size_t transfers_with(const Plan& plan, const GraphPlan& graph, const std::string& op) {
  std::vector<int> targets = node_targets(graph);
  int stage = 0;  // The device that has this part of a model that was cut.
  for (size_t n = 0; n < targets.size(); ++n) {
    const Placement& placement = graph.placements[n];
    const Node& node = graph.graph.nodes[n];
    if (placement.held_from >= 0) targets[n] = placement.held_from;
    if (targets[n] != kHost && (targets[n] == 0 || plan.crowded_out.contains(node.name))) {
      stage = targets[n];
    } else if (placement.how == How::rerouted && node.op == op) {
      targets[n] = stage;
    }
  }
  follow_with_added_nodes(graph, targets);
  if (option_flag(plan.options, "weigh", true)) {
    for (const Island& island : find_islands(graph, plan, targets)) {
      for (const int32_t n : island.nodes) targets[n] = island.to;
    }
  }
  return find_transfers(graph, plan, targets).size();
}

std::vector<Explanation::MissingOp> rank_missing(const Plan& plan, size_t transfers) {
  std::map<std::string, size_t> counts;
  each_graph(plan.main, [&](const GraphPlan& graph) {
    for (size_t n = 0; n < graph.placements.size(); ++n) {
      const Placement& placement = graph.placements[n];
      const Node& node = graph.graph.nodes[n];
      if (placement.how == How::rerouted && placement.held_from != 0 &&
          !plan.crowded_out.contains(node.name))
        ++counts[node.op];
    }
  });
  std::vector<Explanation::MissingOp> missing;
  for (const auto& [op, nodes] : counts) {
    Explanation::MissingOp& entry =
        missing.emplace_back(Explanation::MissingOp{op, nodes, static_cast<int64_t>(transfers)});
    if (plan.targets[0].host_memory()) entry.transfers = 0;
    if (plan.targets[0].host_memory()) continue;
    each_graph(plan.main, [&](const GraphPlan& graph) {
      entry.transfers -= static_cast<int64_t>(transfers_with(plan, graph, entry.op));
    });
  }
  std::ranges::stable_sort(missing, std::greater<>(), [](const Explanation::MissingOp& entry) {
    return std::pair(entry.transfers, entry.nodes);
  });
  return missing;
}

std::vector<Explanation::MemoryEntry> list_memory(const Plan& plan) {
  const Footprint footprint(plan, plan.run_shapes);
  std::set<int> targets;
  for (int target = 0; std::cmp_less(target, plan.named); ++target) targets.insert(target);
  for (const Footprint::Task& task : footprint.tasks) targets.insert(task.placement->target);
  std::vector<Explanation::MemoryEntry> entries;
  for (const int target : targets) {
    const MemoryUse use = footprint.on(target);
    Explanation::MemoryEntry& entry = entries.emplace_back();
    entry.device = plan.targets[target].name;
    // A body that has not run may hold none of its weights yet.
    entry.weights =
        std::max(use.weights, plan.held_weights.empty() ? 0 : plan.held_weights[target]);
    if (use.values_known) entry.scratch = use.need() - use.weights - use.cache;
    if (use.cache_known) entry.cache = use.cache;
    entry.capacity = capacity_of(plan, target);
  }
  return entries;
}

}  // namespace

Explanation explain(const Plan& plan) {
  Explanation result;
  NodeExplainer nodes(plan, result.nodes);
  each_graph(plan.main, [&](const GraphPlan& graph) {
    for (const Segment& segment : graph.segments) {
      for (const Step& step : segment.steps) nodes.add(graph, step);
    }
    for (const Transfer& transfer : find_transfers(graph, plan, node_targets(graph))) {
      result.transfers.push_back({graph.graph[transfer.value].name,
                                  target_name(plan, transfer.from),
                                  target_name(plan, transfer.to)});
    }
  });
  result.missing = rank_missing(plan, result.transfers.size());
  result.memory = list_memory(plan);
  result.notes = plan.notes;
  if (!plan.memory_note.empty()) result.notes.push_back(plan.memory_note);
  result.fusions = list_fusions(plan);
  result.near_misses = list_near_misses(plan, result.nodes);
  return result;
}

}  // namespace bp
