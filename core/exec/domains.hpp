// Finding the plugins that bring the domains which a model uses.
#pragma once

#include "device/runtime.hpp"
#include "graph/graph.hpp"

namespace bp {

/// Appends each device that `joins_on_demand` and has a custom op of the graph, unless it is there.
void add_domain_devices(const Runtime& runtime, const Graph& graph,
                        std::vector<DevicePtr>& devices);

}  // namespace bp
