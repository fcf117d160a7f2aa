// Showing nodes to a plugin's `group` or `claim`, and judging what it proposes.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// Some nodes of a graph, in order, as a plugin sees them.
struct Offer {
  const Graph& graph;
  const Target& target;
  std::span<const int32_t> nodes;
  std::span<const AbiGraph::Member> members;  ///< One for each node.
  std::function<bool(ValueId)> needed_outside;

  /// Calls the plugin's pass, and then `take` with each proposal's nodes, sorted.
  void ask(bp_status (*pass)(const bp_call*),
           const std::function<void(std::vector<int32_t>, const bp_kernel&)>& take) const;
  /// Why the nodes cannot be this kernel; empty if they can.
  std::string objection(const bp_kernel& kernel) const;
};

/// Adds the Cast and DequantizeLinear nodes of weights that lead to the node's inputs.
void add_foldable(const Graph& graph, const Uses& uses, const Node& node, std::set<int32_t>& nodes);

/// The node that gives its name to a kernel for these; -1 if all are views or foldable.
int32_t lead_of(const Graph& graph, std::span<const int32_t> nodes);

/// Whether a node makes constants.
bool is_constant(const Graph& graph, const Node& node);

}  // namespace bp
