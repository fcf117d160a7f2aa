#include "exec/lost_devices.hpp"

#include <algorithm>

namespace bp {
namespace {

/// As for a device that cannot start. When `auto` has chosen cpu, only reference is left, which
/// would leave the program slow for good.
bool has_alternatives(const PlanRequest& request) {
  const std::vector<std::string> names = split(option_text(request.options, "device", "auto"), ',');
  return names.size() > 1 || (names.at(0) == "auto" && request.targets[0].info.priority > 0);
}

}  // namespace

bool runs_on_lost(const Plan& plan, std::span<const DevicePtr> devices) {
  bool found = false;
  for (int t = 0; t < std::ssize(devices) && !found; ++t) {
    if (!plan.targets[t].declarations->loss.empty() || devices[t]->loss().empty()) continue;
    each_graph(plan.main, [&](const GraphPlan& graph) {
      found = found || std::ranges::any_of(graph.placements, [&](const Placement& placement) {
                // A body's constants may be computed only when a run reaches it.
                return placement.target == t &&
                       (placement.role == Role::kernel || &graph != &plan.main);
              });
    });
  }
  return found;
}

bool rule_out_lost(PlanRequest& request, std::span<const DevicePtr> devices) {
  bool any = false;
  for (size_t t = 0; t < devices.size(); ++t) {
    Target& target = request.targets[t];
    const std::string loss = target.declarations->loss.empty() ? devices[t]->loss() : "";
    if (loss.empty()) continue;
    if (t == 0 && !has_alternatives(request)) fail(BP_UNAVAILABLE, target.name, " is lost: ", loss);
    // The old ones keep alive what the target's `info` points at.
    const auto both = std::make_shared<std::pair<Declarations, decltype(target.declarations)>>();
    both->first.plugin = target.declarations->plugin;
    both->first.loss = loss;
    both->second = std::move(target.declarations);
    target.declarations = {both, &both->first};
    request.notes.push_back(concat(target.name, " is lost, so its work moved down the list, and ",
                                   "any run in progress was repeated: ", loss));
    any = true;
  }
  return any;
}

void fail_after_loss(const PlanRequest& request, const Error& error) {
  const std::string_view message = error.what();
  for (const Target& target : request.targets) {
    const std::string& loss = target.declarations->loss;
    if (loss.empty() || error.status() != BP_UNSUPPORTED) continue;
    fail(BP_UNAVAILABLE, target.name, " is lost: ", loss, ". Without it, ", message);
  }
  throw Error(error);
}

}  // namespace bp
