// The copies between memory spaces that a placement implies.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// Stands for host memory among targets, and is the space of every target that uses it.
constexpr int kHost = -1;

struct Transfer {
  ValueId value = kAbsent;
  int from = kHost;
  int to = kHost;
};

/// The target of each node that has a kernel in a run, and kHost for the others.
std::vector<int> node_targets(const GraphPlan& plan);

/// The copies of one run whose inputs and outputs are on the host, but for the carried ones.
/// Constants and shapes cause none.
std::vector<Transfer> find_transfers(const GraphPlan& plan, const PlanRequest& request,
                                     std::span<const int> targets);

/// A connected set of elementwise and data-movement nodes on one device that takes from and gives
/// to rerouted nodes, and that causes fewer transfers on the target `to`.
struct Island {
  std::vector<int32_t> nodes;
  int to = kHost;
};

std::vector<Island> find_islands(const GraphPlan& plan, const PlanRequest& request,
                                 std::span<const int> targets);

}  // namespace bp
