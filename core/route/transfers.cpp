#include "route/transfers.hpp"

#include <algorithm>
#include <numeric>

#include "abi/abi_graph.hpp"
#include "graph/op_table.hpp"
#include "output/text.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

/// A block of data, which views share, with everything that reads it.
struct Flow {
  struct Reader {
    int32_t node;  ///< -1 for the graph's outputs.
    bool on_host;
  };
  ValueId value = kAbsent;
  int32_t producer = -1;  ///< -1 for the graph's inputs.
  std::vector<Reader> readers;
};

std::vector<Flow> find_flows(const GraphPlan& plan) {
  const Graph& graph = plan.graph;
  std::vector<Flow> flows;
  std::vector<int32_t> flow_of(graph.values.size(), -1);
  const auto start = [&](ValueId value, int32_t producer) {
    if (value == kAbsent) return;
    flow_of[value] = static_cast<int32_t>(flows.size());
    flows.push_back({value, producer, {}});
  };
  const auto read = [&](ValueId value, Flow::Reader reader) {
    if (value != kAbsent && flow_of[value] >= 0) flows[flow_of[value]].readers.push_back(reader);
  };
  for (const ValueId input : graph.inputs) start(input, -1);
  for (int32_t n = 0; n < std::ssize(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    const Placement& placement = plan.placements[n];
    if (placement.role == Role::evaluated || placement.role == Role::constant) continue;
    const bool view = placement.role == Role::view;
    for (size_t i = view ? 1 : 0; i < node.inputs.size(); ++i) {
      read(node.inputs[i], {n, reads_on_host(node, placement.row, i)});
    }
    if (view) {
      flow_of[node.outputs[0]] = flow_of[node.inputs[0]];
    } else {
      for (const ValueId output : node.outputs) start(output, n);
    }
  }
  std::vector<bool> stays(graph.outputs.size());
  for (const auto& [output, input] : plan.carried) {
    stays[output] = true;
    const int32_t made = flow_of[graph.outputs[output]];
    if (made >= 0 && input < graph.inputs.size())
      flows[flow_of[graph.inputs[input]]].producer = flows[made].producer;
  }
  for (size_t i = 0; i < stays.size(); ++i) {
    if (!stays[i]) read(graph.outputs[i], {-1, true});
  }
  return flows;
}

int space_of(const PlanRequest& request, int target) {
  return target == kHost || request.targets[target].host_memory() ? kHost : target;
}

/// Calls `visit(transfer)` once for each memory space that the flow must be copied to.
template <class Visit>
void each_transfer(const Flow& flow, const PlanRequest& request, std::span<const int> targets,
                   const Visit& visit) {
  const auto space = [&](int target) { return space_of(request, target); };
  const int from = flow.producer < 0 ? kHost : targets[flow.producer];
  std::vector<int> reached{space(from)};
  for (const Flow::Reader& reader : flow.readers) {
    const int to = reader.on_host ? kHost : targets[reader.node];
    if (std::ranges::find(reached, space(to)) != reached.end()) continue;
    reached.push_back(space(to));
    visit(Transfer{flow.value, from, to});
  }
}

class IslandFinder {
 public:
  IslandFinder(const GraphPlan& plan, const PlanRequest& request, std::span<const int> targets)
      : plan_(plan),
        request_(request),
        targets_(targets),
        flows_(find_flows(plan)),
        parent_(targets.size()) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  std::vector<Island> find() {
    for (const Flow& flow : flows_) connect(flow);
    for (int32_t n = 0; n < std::ssize(targets_); ++n) {
      if (is_cheap(n)) candidates_[root(n)].island.nodes.push_back(n);
    }
    for (const Flow& flow : flows_) attach(flow);
    std::vector<Island> islands;
    for (auto& [key, candidate] : candidates_) {
      if (candidate.island.to == kHost || !candidate.feeds_rerouted) continue;
      if (cost(key, candidate.island.to) < cost(key, targets_[key])) {
        islands.push_back(std::move(candidate.island));
      }
    }
    return islands;
  }

 private:
  /// A flow that an island makes or reads.
  struct Touch {
    const Flow* flow;
    int reads = 0;  ///< By the island's nodes, on their device.
  };
  struct Candidate {
    Island island;
    std::vector<Touch> touches;
    bool feeds_rerouted = false;
  };

  bool is_cheap(int32_t n) const {
    if (n < 0 || targets_[n] == kHost || request_.targets[targets_[n]].host_memory()) return false;
    const OpDef* def = plan_.graph.nodes[n].def;
    return def != nullptr && def->is(kElementwise | kMovement) && !plan_.placements[n].pinned &&
           plan_.placements[n].claim < 0;
  }

  int32_t root(int32_t n) {
    while (parent_[n] != n) n = parent_[n] = parent_[parent_[n]];
    return n;
  }

  void connect(const Flow& flow) {
    if (!is_cheap(flow.producer)) return;
    for (const Flow::Reader& reader : flow.readers) {
      if (is_cheap(reader.node) && targets_[reader.node] == targets_[flow.producer]) {
        parent_[root(reader.node)] = root(flow.producer);
      }
    }
  }

  void attach(const Flow& flow) {
    const auto touch = [&](int32_t n) -> Candidate& {
      Candidate& candidate = candidates_[root(n)];
      if (candidate.touches.empty() || candidate.touches.back().flow != &flow)
        candidate.touches.push_back({&flow});
      return candidate;
    };
    const auto later = [&](int32_t other, int32_t n) {
      return other >= 0 && targets_[other] > targets_[n] &&
             plan_.placements[other].how != How::shape;
    };
    std::map<int, int>& reads = reads_[&flow];
    for (const Flow::Reader& reader : flow.readers) {
      ++reads[space_of(request_, reader.on_host ? kHost : targets_[reader.node])];
      if (is_cheap(flow.producer))
        touch(flow.producer).feeds_rerouted |= later(reader.node, flow.producer);
      if (!is_cheap(reader.node)) continue;
      Candidate& candidate = touch(reader.node);
      if (!reader.on_host) ++candidate.touches.back().reads;
      Island& island = candidate.island;
      if (island.to == kHost && later(flow.producer, reader.node))
        island.to = targets_[flow.producer];
    }
  }

  /// The transfers of an island's flows, if it ran on `target`. It works from counts, because one
  /// flow may feed any number of islands.
  size_t cost(int32_t key, int target) {
    size_t count = 0;
    for (const auto& [flow, own_reads] : candidates_[key].touches) {
      std::map<int, int> reads = reads_[flow];
      reads[space_of(request_, targets_[key])] -= own_reads;
      reads[space_of(request_, target)] += own_reads;
      const int32_t producer = flow->producer;
      const bool makes_it = is_cheap(producer) && root(producer) == key;
      const int from = makes_it ? target : (producer < 0 ? kHost : targets_[producer]);
      reads.erase(space_of(request_, from));
      count += std::ranges::count_if(reads, [](const auto& space) { return space.second > 0; });
    }
    return count;
  }

  const GraphPlan& plan_;
  const PlanRequest& request_;
  std::span<const int> targets_;
  std::vector<Flow> flows_;
  std::map<const Flow*, std::map<int, int>> reads_;  ///< How often each memory space reads it.
  std::vector<int32_t> parent_;
  std::map<int32_t, Candidate> candidates_;
};

}  // namespace

std::vector<int> node_targets(const GraphPlan& plan) {
  std::vector<int> targets;
  for (const Placement& placement : plan.placements) {
    targets.push_back(placement.role == Role::kernel ? placement.target : kHost);
  }
  return targets;
}

std::vector<Transfer> find_transfers(const GraphPlan& plan, const PlanRequest& request,
                                     std::span<const int> targets) {
  std::vector<Transfer> transfers;
  for (const Flow& flow : find_flows(plan)) {
    each_transfer(flow, request, targets,
                  [&](const Transfer& transfer) { transfers.push_back(transfer); });
  }
  return transfers;
}

std::vector<Island> find_islands(const GraphPlan& plan, const PlanRequest& request,
                                 std::span<const int> targets) {
  if (std::ranges::all_of(request.targets, &Target::host_memory)) return {};
  return IslandFinder(plan, request, targets).find();
}

void weigh_transfers(GraphPlan& plan, const PlanRequest& request) {
  for (const Island& island : find_islands(plan, request, node_targets(plan))) {
    std::vector<Placement> moved;
    for (const int32_t n : island.nodes) {
      moved.push_back(try_target(plan.graph, plan.graph.nodes[n], request, island.to, false));
      // What one host device lacks, the next has at no cost in transfers.
      for (int t = island.to + 1; moved.back().target < 0 && t < static_cast<int>(request.listed) &&
                                  request.targets[island.to].host_memory();
           ++t) {
        moved.back() = try_target(plan.graph, plan.graph.nodes[n], request, t, false);
      }
    }
    if (std::ranges::any_of(moved, [](const Placement& p) { return p.target < 0; })) continue;
    for (size_t i = 0; i < moved.size(); ++i) {
      Placement& placement = plan.placements[island.nodes[i]];
      moved[i].how = How::rerouted;
      moved[i].held_from = placement.target;
      moved[i].reason = concat(request.targets[placement.target].name,
                               " could run it, but it lies between rerouted nodes, and staying "
                               "with them saves transfers");
      placement = std::move(moved[i]);
    }
  }
}

}  // namespace bp
