#include <algorithm>

#include "abi/on_demand.hpp"
#include "base/error.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"
#include "route/claims.hpp"
#include "route/match.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

constexpr int kDeepestDecomposition = 4;

template <class Test>
bool all_present(std::span<const ValueId> values, const Test& test) {
  return std::ranges::all_of(values, [&](ValueId id) { return id == kAbsent || test(id); });
}

/// Also settles whether the node's outputs are constant.
Role assign_role(Graph& graph, const Node& node) {
  const auto plain = [&](ValueId id) {
    return !graph[id].facts.sequence && !graph[id].facts.optional;
  };
  const OpDef* def = node.def;
  Role role = Role::kernel;
  if (def == nullptr) {
    role = Role::kernel;
  } else if (def->is(kControl) || !all_present(node.inputs, plain)) {
    role = Role::control;
  } else if (node.op == "Shape" || node.op == "Size" ||
             all_present(node.outputs, [&](ValueId id) { return graph[id].facts.evaluated(); })) {
    role = Role::evaluated;
  } else if (def->is(kView)) {
    role = Role::view;
  }
  const bool constant =
      def != nullptr && role != Role::control && !def->is(kRandom | kDataShaped) &&
      all_present(node.inputs, [&](ValueId id) { return graph[id].constant; }) &&
      all_present(node.outputs,
                  [&](ValueId id) { return graph[id].facts.fixed_shape().has_value(); });
  for (const ValueId id : node.outputs) {
    if (id != kAbsent) graph[id].constant = constant;
  }
  return constant ? Role::constant : role;
}

/// Constants and shape arithmetic go to the host's fallbacks, whatever was asked for.
Placement place_on_host(Graph& graph, const Node& node, const PlanRequest& request, Role role) {
  Placement placement;
  placement.role = role;
  placement.how = role == Role::constant ? How::folded : How::shape;
  for (size_t t = 0; t < request.listed; ++t) {
    const Target& target = request.targets[t];
    const bool fallback = t >= request.named || target.info.priority <= 0;
    if (!target.host_memory() || !fallback) continue;
    if (request.refusals.reasons.contains({target.name, node.name})) continue;
    Match found = match(graph, node, target, false);
    if (found.row == nullptr) {
      placement.reason = std::move(found.reason);
      continue;
    }
    placement.target = static_cast<int>(t);
    placement.row = found.row;
    placement.reason.clear();
    break;
  }
  return placement;
}

/// The placement of a node that needs no device of the list; nothing for any other node.
std::optional<Placement> place_kernelless(Graph& graph, const Node& node,
                                          const PlanRequest& request) {
  const Role role = assign_role(graph, node);
  if (role == Role::kernel) return std::nullopt;
  Placement placement;
  placement.role = role;
  placement.how = How::shape;
  if (role == Role::control) placement.how = How::native;
  if (role != Role::constant) return placement;
  placement.how = How::folded;
  const bool evaluated =
      all_present(node.outputs, [&](ValueId id) { return graph[id].facts.evaluated(); });
  if (evaluated || node.def->is(kView)) return placement;
  placement = place_on_host(graph, node, request, role);
  if (placement.target >= 0) return placement;
  // No host kernel can compute it ahead of time, so it runs like any other node.
  for (const ValueId id : node.outputs) {
    if (id != kAbsent) graph[id].constant = false;
  }
  return std::nullopt;
}

class Ladder {
 public:
  Ladder(GraphPlan& plan, const PlanRequest& request, bool may_relayout)
      : plan_(plan),
        graph_(plan.graph),
        request_(request),
        may_relayout_(may_relayout),
        claims_(find_claims(graph_, request, may_relayout)) {}

  void place_all() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    plan_.placements.clear();
    plan_.claims.clear();
    for (const FoundClaims::Found& found : claims_.all) plan_.claims.push_back(found.claim);
    for (int32_t n = 0; n < std::ssize(nodes); ++n) {
      const int32_t claim = claims_.of_node[n];
      if (claim < 0) place(std::move(nodes[n]), 0);
      if (claim >= 0 && claims_.all[claim].nodes.back() == n) place(claims_.all[claim], nodes);
    }
  }

 private:
  void place(const FoundClaims::Found& found, std::vector<Node>& nodes) {
    for (const int32_t n : found.nodes) {
      Placement& placement = plan_.placements.emplace_back(found.placement);
      if (nodes[n].def->is(kView)) {
        placement.role = Role::view;
        placement.how = How::shape;
      } else {
        placement.target = found.claim.target;
        placement.row = n == found.lead ? found.row : nullptr;
      }
      graph_.nodes.push_back(std::move(nodes[n]));
    }
  }

  void place(Node node, int depth) {
    std::optional<Placement> placement = place_kernelless(graph_, node, request_);
    if (!placement && is_shape_arithmetic(node)) {
      placement = place_on_host(graph_, node, request_, Role::kernel);
      if (placement->target < 0) placement.reset();
    }
    if (!placement) placement = climb(node, depth);
    if (!placement) return;
    if (placement->how == How::shape &&
        (placement->role != Role::view || is_shape_arithmetic(node))) {
      from_shapes_.insert(node.outputs.begin(), node.outputs.end());
    }
    graph_.nodes.push_back(std::move(node));
    plan_.placements.push_back(std::move(*placement));
  }

  bool is_shape_arithmetic(const Node& node) const {
    if (node.def == nullptr || node.def->is(kRandom | kHeavy)) return false;
    const auto known = [&](ValueId id) { return graph_[id].constant || from_shapes_.contains(id); };
    const auto small = [&](ValueId id) {
      const auto shape = graph_[id].facts.fixed_shape();
      return shape && element_count(*shape) <= kSmallTensor;
    };
    return all_present(node.inputs, known) && all_present(node.outputs, small);
  }

  /// Nothing if the node was replaced by its parts, which are then placed already.
  std::optional<Placement> climb(const Node& node, int depth) {
    const int pin = pin_of(node, request_);
    const int first = std::max(pin, 0);
    const int end = pin >= 0 ? pin + 1 : static_cast<int>(request_.listed);
    std::string reasons;
    for (int target = first; target < end; ++target) {
      Placement placement = try_target(graph_, node, request_, target, may_relayout_);
      if (placement.target >= 0) {
        placement.pinned = pin >= 0;
        if (node.decomposed && !placement.widened) placement.how = How::decomposed;
        if (target != first && !extends_host(node, first, target)) {
          placement.how = How::rerouted;
          placement.reason = std::move(reasons);
        }
        if (placement.pinned) placement.reason = "pinned";
        return placement;
      }
      const auto miss = claims_.misses.find({target, node.name});
      reasons += concat(reasons.empty() ? "" : "; ",
                        miss == claims_.misses.end() ? placement.reason : miss->second);
      if (request_.refusals.reasons.contains({request_.targets[target].name, node.name})) continue;
      std::vector<Node> parts = parts_of(node, depth);
      const Fit fit = fit_of(parts, target, depth + 1);
      if (parts.empty() || !(fit.all || (fit.heavy && pin < 0))) continue;
      if (depth == 0) plan_.near_misses.push_back({node.origins, node.op, reasons});
      for (Node& part : parts) place(std::move(part), depth + 1);
      return std::nullopt;
    }
    Placement nowhere;
    nowhere.reason = pin >= 0 ? "it is pinned, and " + reasons : reasons;
    return nowhere;
  }

  /// The host was asked for, and the node runs there, on the plugin that brings its domain.
  bool extends_host(const Node& node, int first, int target) const {
    const Target& asked = request_.targets[first];
    return node.def == nullptr && asked.host_memory() && asked.info.priority <= 0 &&
           !asked.declarations->ops.contains(node.op) &&
           joins_on_demand(request_.targets[target].info);
  }

  std::vector<Node> parts_of(const Node& node, int depth) {
    if (node.def == nullptr || node.channels_last || depth >= kDeepestDecomposition) return {};
    return decompose(graph_, node);
  }

  /// Whether a device can run all of the parts, and whether it can run a heavy one.
  struct Fit {
    bool all = true;
    bool heavy = false;
  };

  Fit fit_of(const std::vector<Node>& parts, int target, int depth) {
    Fit fit;
    for (const Node& part : parts) {
      if (assign_role(graph_, part) != Role::kernel) continue;
      if (try_target(graph_, part, request_, target, may_relayout_).target >= 0) {
        fit.heavy = fit.heavy || part.def->is(kHeavy);
        continue;
      }
      const std::vector<Node> smaller = parts_of(part, depth);
      const Fit inner = fit_of(smaller, target, depth + 1);
      fit.all = fit.all && !smaller.empty() && inner.all;
      fit.heavy = fit.heavy || inner.heavy;
    }
    return fit;
  }

  GraphPlan& plan_;
  Graph& graph_;
  const PlanRequest& request_;
  bool may_relayout_;
  FoundClaims claims_;
  std::set<ValueId> from_shapes_;
};

}  // namespace

Placement try_target(Graph& graph, const Node& node, const PlanRequest& request, int target,
                     bool may_relayout) {
  const Target& device = request.targets[target];
  Placement placement;
  const auto refused = request.refusals.reasons.find({device.name, node.name});
  if (refused != request.refusals.reasons.end()) {
    placement.reason = refused->second;
    return placement;
  }
  Match found = match(graph, node, device, may_relayout);
  placement.reason = std::move(found.reason);
  if (found.row == nullptr && device.declarations->ops.contains(node.op)) {
    if (const std::optional<Node> wide = with_dtype(graph, node, kHalves, DType::f32)) {
      found = match(graph, *wide, device, may_relayout);
      placement.widened = found.row != nullptr;
      placement.how = How::widened;
    }
  }
  placement.row = found.row;
  if (found.row != nullptr) placement.target = target;
  return placement;
}

void place_nodes(GraphPlan& plan, const PlanRequest& request, bool may_relayout) {
  Ladder(plan, request, may_relayout).place_all();
}

int pin_of(const Node& node, const PlanRequest& request) {
  if (request.pins.empty()) return -1;
  for (const int32_t origin : node.origins) {
    const auto pin = request.pins.find(request.model->nodes[origin].name);
    if (pin != request.pins.end()) return pin->second;
  }
  return -1;
}

Placement place_extra(Graph& graph, const Node& node, const PlanRequest& request, int preferred) {
  if (std::optional<Placement> placement = place_kernelless(graph, node, request))
    return *placement;
  Placement placement = try_target(graph, node, request, preferred, false);
  if (placement.target < 0) placement = place_on_host(graph, node, request, Role::kernel);
  placement.how = How::native;
  return placement;
}

}  // namespace bp
