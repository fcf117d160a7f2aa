// A model placed on devices, with the reason for each decision.
#pragma once

#include <set>

#include "abi/abi_graph.hpp"
#include "base/options.hpp"
#include "graph/model.hpp"
#include "graph/near_miss.hpp"

namespace bp {

enum class How { native, widened, decomposed, rerouted, skipped, folded, shape };
const char* name(How how);

/// Who computes a node.
enum class Role {
  kernel,
  view,       ///< Nobody: the output is the input's memory.
  evaluated,  ///< The shape rules, while scheduling.
  constant,   ///< A host kernel, once, when the program is made.
  control,    ///< The executor.
};

struct Placement {
  Role role = Role::kernel;
  How how = How::native;
  int target = -1;  ///< An index into Plan::targets, where there is a kernel.
  const bp_op* row = nullptr;
  bool widened = false;  ///< Also true for a node that is rerouted as well.
  bool pinned = false;
  int held_from = -1;  ///< The target that it left in order to save transfers.
  int32_t claim = -1;  ///< An index into GraphPlan::claims.
  std::string reason;
};

/// Nodes that a device runs together or not at all. They are adjacent, but for the planner's casts.
struct Claim {
  int target = -1;
  bp_kernel kernel{};
  std::vector<ValueId> foldable;  ///< What its foldable nodes make.
};

/// One kernel call, one view or one control node.
struct Step {
  std::vector<int32_t> nodes;  ///< In order. A group also lists its views and foldable nodes.
  int32_t lead = 0;            ///< The node that gives the step its role, device and name.
  bp_kernel kernel{};
  bool grouped = false;          ///< A group or a claim.
  std::vector<ValueId> outputs;  ///< The values that it must write, sorted.
  bool claimed = false;
};

/// Nodes whose shapes can all be worked out before any of them runs, or else one control node.
struct Segment {
  std::vector<int32_t> nodes;  ///< In order, with the evaluated ones and without the constant ones.
  std::vector<Step> steps;     ///< In the order that they run.
};

struct GraphPlan {
  Graph graph;
  std::vector<Placement> placements;  ///< For each node.
  std::vector<Claim> claims;
  std::vector<Segment> segments;
  /// By node. The nodes' own `bodies` have moved here.
  std::map<int32_t, std::vector<GraphPlan>> bodies;
  /// For reports: each output that the latest run carried, and its input, by their places.
  std::vector<std::pair<size_t, size_t>> carried;
  NearMisses near_misses;  ///< What was not raised, and what a device had taken apart again.
};

/// What devices turned down after planning. Nodes go by name, which is the same in every attempt.
struct Refusals {
  std::map<std::pair<std::string, std::string>, std::string> reasons;  ///< By device and node.
  /// Why the group, or the claim, that a node was in was refused.
  std::map<std::string, std::string> ungrouped;
  std::map<std::string, std::string> unclaimed;
  uint32_t irregular = 0;  ///< Each Irregularity that the shape rules have met.

  bool operator==(const Refusals&) const = default;
  /// Equality but for the reasons, which may quote sizes and shapes.
  bool same_work(const Refusals& other) const;
  /// Throws if there is nothing new, since planning again would then change nothing.
  void add(const Refusals& more);
};

/// What is known of a device's memory, besides its size.
struct Room {
  std::optional<uint64_t> free;
  std::set<uint64_t> resident;  ///< The constants that are there already, and so take no more.
  uint64_t unseen = 0;          ///< What a run turned out to need beyond the planner's estimate.
};

struct PlanRequest {
  std::shared_ptr<const Model> model;
  /// The device list in order, then any devices that only pins name.
  std::vector<Target> targets;
  size_t listed = 0;                ///< The length of the list.
  size_t named = 0;                 ///< Where its fallbacks begin.
  std::map<std::string, int> pins;  ///< A node of the file, and its target.
  Options options;
  Refusals refusals;
  std::vector<Room> rooms;  ///< By target. Empty if no device is open.
  /// The input shapes of a run that did not fit. The plan makes room for those, and takes any.
  std::optional<std::vector<Shape>> run_shapes;
  std::vector<std::string> notes;
};

struct Plan : PlanRequest {
  GraphPlan main;
  /// For each node of the file, how it is reported unless a kernel does its work.
  std::vector<How> default_how;
  /// The nodes that the first device could run but has no room for, and a note that says so.
  std::set<std::string> crowded_out;
  std::string memory_note;
  /// By target, the bytes of weights that a program's kernels hold. Empty without a program.
  std::vector<uint64_t> held_weights;
};

/// Opens no device and reads no large constant. Throws, listing every such node, if a node can run
/// nowhere, or is rerouted in strict mode.
std::shared_ptr<Plan> make_plan(PlanRequest request);

/// Whether a node's output shapes are known only once it has run.
bool is_data_shaped(const Node& node, const Placement& placement);

/// How a plugin sees these nodes together.
std::vector<AbiGraph::Member> abi_members(const GraphPlan& plan, std::span<const int32_t> nodes);

/// Calls `visit(graph_plan)` for the graph and, in turn, every body in it.
template <class Visit>
void each_graph(const GraphPlan& plan, const Visit& visit) {
  visit(plan);
  for (const auto& [node, bodies] : plan.bodies) {
    for (const GraphPlan& body : bodies) each_graph(body, visit);
  }
}

}  // namespace bp
