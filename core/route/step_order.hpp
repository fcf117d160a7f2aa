// Putting nodes and groups of nodes in an order in which they can run.
#pragma once

#include <functional>

#include "graph/graph.hpp"

namespace bp {

/// One node's place in the steps. Both are nodes that stand for a set of nodes.
struct Membership {
  int32_t atom;   ///< Its nodes cannot be parted. They make no cycle.
  int32_t group;  ///< Made of atoms; -1 for none.
};

/// Calls `emit(nodes, whole)` for each group, and for each atom outside one, after those that it
/// reads. A group that makes a cycle comes in parts that do not, each as large as it can be, with
/// `whole` false. `nodes` is sorted, and whatever else they read is ready.
void order_steps(const Graph& graph, const Uses& uses, std::span<const int32_t> nodes,
                 std::span<const Membership> memberships,
                 const std::function<void(std::span<const int32_t>, bool)>& emit);

}  // namespace bp
