// Chooses the nodes that Backplane takes, and groups them into the fewest parts.
#pragma once

#include "ort_provider/model.hpp"

namespace backplane::ort {

struct Partition {
  /// No path leaves a part and comes back to it, and only tensors cross its edge.
  std::vector<NodeIds> parts;
  /// For each node, why it is left to the host; empty if it is in a part.
  Names reasons;
};

/// The runtime's planner decides what Backplane can run.
Partition partition(const Graph& graph, const Runtime& runtime);

}  // namespace backplane::ort
