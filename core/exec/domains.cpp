#include "exec/domains.hpp"

#include <algorithm>

#include "abi/on_demand.hpp"
#include "device/view.hpp"

namespace bp {
namespace {

bool needs(const Graph& graph, const Declarations& declared) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) {
    return (node.def == nullptr && declared.ops.contains(node.op)) ||
           std::ranges::any_of(node.bodies,
                               [&](const Graph& body) { return needs(body, declared); });
  });
}

}  // namespace

void add_domain_devices(const Runtime& runtime, const Graph& graph,
                        std::vector<DevicePtr>& devices) {
  for (const auto& view : runtime.plugins()) {
    // Only the nominal device can be looked at without starting a driver.
    const auto& plugin = view->file().plugin;
    if (!plugin || !plugin->nominal() || !joins_on_demand(*plugin->nominal())) continue;
    if (!needs(graph, *plugin->declarations()) || view->contents().devices.empty()) continue;
    if (std::ranges::count(devices, view->device(0)) == 0) devices.push_back(view->device(0));
  }
}

}  // namespace bp
