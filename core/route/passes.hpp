// The planner's passes over one graph, in the order that they run.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// The ladder: gives each node a role, and the first device that can run it. Nodes may be replaced
/// by their parts. One that no device can run keeps the target -1, and has every device's reason.
void place_nodes(GraphPlan& plan, const PlanRequest& request, bool may_relayout);

/// Places one more node, on `preferred` if that can run it as it is. For the planner's own casts.
Placement place_extra(Graph& graph, const Node& node, const PlanRequest& request, int preferred);

/// The ladder's first two rungs on one device. The target is -1 if neither fits.
Placement try_target(Graph& graph, const Node& node, const PlanRequest& request, int target,
                     bool may_relayout);

/// The target that the node is pinned to, or -1.
int pin_of(const Node& node, const PlanRequest& request);

/// Moves cheap nodes that lie between rerouted ones along with them.
void weigh_transfers(GraphPlan& plan, const PlanRequest& request);

/// Gives widened nodes, and those that `precision` narrows, their dtype, with casts at the edges.
/// Returns whether it narrowed any.
bool retype(GraphPlan& plan, const PlanRequest& request);

/// Cuts the graph wherever a shape or a branch needs data.
void cut_segments(GraphPlan& plan);

/// Offers each segment to the plugins' `group`, and orders the steps. Returns the reasons for which
/// groups were refused.
std::set<std::string> form_steps(GraphPlan& plan, const PlanRequest& request);

}  // namespace bp
