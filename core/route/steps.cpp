// Fusion: plugins propose groups, and the core makes steps of them, of the claims, and of the rest.
#include <algorithm>

#include "route/offer.hpp"
#include "route/passes.hpp"
#include "route/step_order.hpp"

namespace bp {
namespace {

/// How often the part of a group that made a cycle may be grouped and cut again.
constexpr int kDeepestCut = 4;

class StepFormer {
 public:
  StepFormer(GraphPlan& plan, const PlanRequest& request)
      : plan_(plan),
        graph_(plan.graph),
        request_(request),
        fuses_(option_flag(request.options, "rewrite", true)),
        uses_(plan.graph),
        segment_of_(graph_.nodes.size(), -1),
        group_of_(graph_.nodes.size(), -1),
        claims_(plan.claims.size()) {
    for (int32_t s = 0; s < std::ssize(plan.segments); ++s) {
      for (const int32_t n : plan.segments[s].nodes) {
        segment_of_[n] = s;
        if (claim_of(n) >= 0) claims_[claim_of(n)].nodes.push_back(n);
      }
    }
    for (size_t i = 0; i < claims_.size(); ++i) complete_claim(plan.claims[i], claims_[i]);
  }

  void form(Segment& segment) {
    std::vector<int32_t> nodes = segment.nodes;
    std::erase_if(nodes, [&](int32_t n) { return role(n) == Role::evaluated; });
    for (int target = 0; fuses_ && target < std::ssize(request_.targets); ++target)
      offer(nodes, target);
    order(nodes, 0, segment.steps);
    for (Step& step : segment.steps) list_outputs(step);
  }

  std::set<std::string> refusals;

 private:
  Role role(int32_t n) const { return plan_.placements[n].role; }
  int32_t claim_of(int32_t n) const { return plan_.placements[n].claim; }

  void complete_claim(const Claim& claim, Step& step) const {
    step.lead = lead_of(graph_, step.nodes);
    for (const ValueId value : claim.foldable) step.nodes.push_back(uses_.producer[value]);
    std::ranges::sort(step.nodes);
    step.kernel = claim.kernel;
    step.grouped = step.claimed = true;
  }

  /// A node that only looks at a value's shape does not need it to be written.
  bool needed_outside(ValueId value, std::span<const int32_t> inside) const {
    const int32_t segment = segment_of_[uses_.producer[value]];
    return uses_.is_output[value] || std::ranges::any_of(uses_.readers[value], [&](int32_t n) {
             return !std::ranges::binary_search(inside, n) &&
                    (role(n) != Role::evaluated || segment_of_[n] != segment);
           });
  }

  Offer offer_of(int target, std::span<const int32_t> nodes,
                 std::span<const AbiGraph::Member> members) const {
    return {graph_, request_.targets[target], nodes, members,
            [this, nodes](ValueId value) { return needed_outside(value, nodes); }};
  }

  void note_refusal(int32_t n, const std::string& reason) {
    if (role(n) != Role::kernel) return;
    refusals.insert(reason);
    std::string& own = plan_.placements[n].reason;
    own += concat(own.empty() ? "" : "; ", "its group was refused: ", reason);
  }

  bool may_group(int32_t n, int target) {
    const Placement& placement = plan_.placements[n];
    const int owner =
        placement.claim >= 0 ? plan_.claims[placement.claim].target : placement.target;
    if (role(n) == Role::view && placement.claim < 0) return group_of_[n] < 0;
    if (owner != target || is_data_shaped(graph_.nodes[n], placement)) return false;
    const auto refused = request_.refusals.ungrouped.find(graph_.nodes[n].name);
    if (refused == request_.refusals.ungrouped.end()) return true;
    note_refusal(n, refused->second);
    return false;
  }

  void offer(std::span<const int32_t> candidates, int target) {
    const auto pass = request_.targets[target].declarations->group;
    if (pass == nullptr) return;
    std::set<int32_t> shown;
    for (const int32_t n : candidates) {
      if (!may_group(n, target)) continue;
      shown.insert(n);
      add_foldable(graph_, uses_, graph_.nodes[n], shown);
    }
    const std::vector nodes(shown.begin(), shown.end());
    if (lead_of(graph_, nodes) < 0) return;
    const std::vector<AbiGraph::Member> members = abi_members(plan_, nodes);
    offer_of(target, nodes, members)
        .ask(pass, [&](std::vector<int32_t> proposed, const bp_kernel& kernel) {
          accept(target, std::move(proposed), kernel);
        });
  }

  bool parts_a_claim(std::span<const int32_t> nodes) const {
    const auto is_in = [&](int32_t n) {
      return role(n) == Role::constant || std::ranges::binary_search(nodes, n);
    };
    std::set<int32_t> claims;
    for (const int32_t n : nodes) claims.insert(claim_of(n));
    claims.erase(-1);
    return !std::ranges::all_of(
        claims, [&](int32_t claim) { return std::ranges::all_of(claims_[claim].nodes, is_in); });
  }

  void accept(int target, std::vector<int32_t> nodes, const bp_kernel& kernel) {
    const int32_t lead = lead_of(graph_, nodes);
    if (lead < 0 || std::ranges::any_of(nodes, [&](int32_t n) { return group_of_[n] >= 0; }))
      return;
    const std::string reason =
        parts_a_claim(nodes) ? "it has only a part of a claimed pattern"
                             : offer_of(target, nodes, abi_members(plan_, nodes)).objection(kernel);
    for (const int32_t n : nodes) {
      if (!reason.empty()) note_refusal(n, reason);
      if (reason.empty() && role(n) != Role::constant)
        group_of_[n] = static_cast<int32_t>(groups_.size());
    }
    if (reason.empty()) groups_.push_back({std::move(nodes), lead, kernel, true, {}});
  }

  Step step_of(int32_t n) {
    if (group_of_[n] >= 0) return groups_[group_of_[n]];
    if (claim_of(n) >= 0) return claims_[claim_of(n)];
    const bp_op* row = plan_.placements[n].row;
    return {
        {n}, n, row == nullptr || row->kernel == nullptr ? bp_kernel{} : *row->kernel, false, {}};
  }

  void order(std::span<const int32_t> nodes, int depth, std::vector<Step>& steps) {
    std::vector<Membership> memberships;
    for (const int32_t n : nodes) {
      memberships.push_back({claim_of(n) < 0 ? n : claims_[claim_of(n)].lead,
                             group_of_[n] < 0 ? -1 : groups_[group_of_[n]].lead});
    }
    order_steps(graph_, uses_, nodes, memberships, [&](std::span<const int32_t> part, bool whole) {
      if (whole) return steps.push_back(step_of(part[0]));
      // Only the plugin knows whether its kernel can run a part, so it is asked again.
      const int target = plan_.placements[groups_[group_of_[part[0]]].lead].target;
      for (const int32_t n : part) group_of_[n] = -1;
      if (depth < kDeepestCut) offer(part, target);
      order(part, depth + 1, steps);
    });
  }

  void list_outputs(Step& step) const {
    for (const int32_t n : step.nodes) {
      for (const ValueId value : graph_.nodes[n].outputs) {
        if (value == kAbsent || role(n) == Role::constant) continue;
        if (!step.grouped || needed_outside(value, step.nodes)) step.outputs.push_back(value);
      }
    }
    std::ranges::sort(step.outputs);
  }

  GraphPlan& plan_;
  const Graph& graph_;
  const PlanRequest& request_;
  bool fuses_;
  Uses uses_;
  std::vector<int32_t> segment_of_;
  std::vector<int32_t> group_of_;  ///< Indices into `groups_`, or -1.
  std::vector<Step> groups_;
  std::vector<Step> claims_;
};

}  // namespace

std::vector<AbiGraph::Member> abi_members(const GraphPlan& plan, std::span<const int32_t> nodes) {
  std::vector<AbiGraph::Member> members;
  for (const int32_t n : nodes) {
    const bool foldable = plan.placements[n].role == Role::constant;
    members.push_back(
        {&plan.graph.nodes[n], foldable ? nullptr : plan.placements[n].row, foldable});
  }
  return members;
}

std::set<std::string> form_steps(GraphPlan& plan, const PlanRequest& request) {
  StepFormer former(plan, request);
  for (Segment& segment : plan.segments) former.form(segment);
  return std::move(former.refusals);
}

}  // namespace bp
