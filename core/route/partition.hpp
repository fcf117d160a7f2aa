// Sharing the work of a device that is over its budget among the devices that follow it.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// For the first such device, adds a refusal for each node and each device that it must pass over,
/// so that the ladder then takes it to its place. Returns false if no node can be moved. The graphs
/// should be in the order of `order_by_layers`. `known` has the names of the nodes that earlier
/// calls saw.
bool partition(Plan& plan, std::set<std::string>& known);

}  // namespace bp
