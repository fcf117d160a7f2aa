// The patterns that devices take whole, before nodes are placed one by one.
#pragma once

#include "route/plan.hpp"

namespace bp {

struct FoundClaims {
  struct Found {
    Claim claim;
    std::vector<int32_t>
        nodes;  ///< In order, without the foldable ones. All can wait for the last.
    int32_t lead = -1;
    const bp_op* row = nullptr;  ///< The lead's, if it is a quantised one.
    Placement placement;         ///< What all the nodes share.
  };

  std::vector<Found> all;
  std::vector<int32_t> of_node;  ///< Indices into `all`, or -1.
  /// By target and node: why a pattern around it is not that device's after all.
  std::map<std::pair<int, std::string>, std::string> misses;
};

/// Devices choose in the order of the list, and one does not take what an earlier one can run
/// alone.
FoundClaims find_claims(Graph& graph, const PlanRequest& request, bool may_relayout);

}  // namespace bp
