#include "route/claims.hpp"

#include <algorithm>

#include "graph/op_table.hpp"
#include "route/match.hpp"
#include "route/offer.hpp"
#include "route/passes.hpp"

namespace bp {
namespace {

class ClaimFinder {
 public:
  ClaimFinder(Graph& graph, const PlanRequest& request, bool may_relayout)
      : graph_(graph), request_(request), may_relayout_(may_relayout), uses_(graph) {
    found_.of_node.assign(graph.nodes.size(), -1);
  }

  FoundClaims find() {
    for (target_ = 0; target_ < std::ssize(request_.targets); ++target_) {
      if (device().declarations->claim != nullptr) ask_plugin();
      for (int32_t n = 0; n < std::ssize(graph_.nodes); ++n) try_quantized_rows(n);
    }
    return std::move(found_);
  }

 private:
  const Target& device() const { return request_.targets[target_]; }

  /// Whether the node computes tensors of known shapes in each run, and no claim has it.
  bool is_free(int32_t n) const {
    if (n < 0 || found_.of_node[n] >= 0) return false;
    const Node& node = graph_.nodes[n];
    if (node.def == nullptr || node.def->is(kControl | kDataShaped) || node.output(0) == kAbsent)
      return false;
    const Facts& result = graph_[node.outputs[0]].facts;
    return !is_constant(graph_, node) && !result.evaluated() && !result.sequence &&
           !result.optional && node.op != "Shape" && node.op != "Size";
  }

  /// Calls `use(offer)` for these nodes, sorted, of which `lead` has `row`.
  template <class Use>
  auto with_offer(std::span<const int32_t> nodes, int32_t lead, const bp_op* row,
                  const Use& use) const {
    std::vector<AbiGraph::Member> members;
    for (const int32_t n : nodes) {
      members.push_back(
          {&graph_.nodes[n], n == lead ? row : nullptr, is_constant(graph_, graph_.nodes[n])});
    }
    const auto inside = [&](int32_t n) { return std::ranges::binary_search(nodes, n); };
    return use(Offer{graph_, device(), nodes, members, [&](ValueId value) {
                       return !graph_[value].constant &&
                              (uses_.is_output[value] ||
                               !std::ranges::all_of(uses_.readers[value], inside));
                     }});
  }

  void ask_plugin() {
    std::set<int32_t> free;
    for (int32_t n = 0; n < std::ssize(graph_.nodes); ++n) {
      if (!is_free(n)) continue;
      free.insert(n);
      add_foldable(graph_, uses_, graph_.nodes[n], free);
    }
    if (free.empty()) return;
    const auto take = [&](const std::vector<int32_t>& nodes, const bp_kernel& kernel) {
      const int32_t lead = lead_of(graph_, nodes);
      if (lead >= 0) note_miss(lead, accept(nodes, lead, nullptr, kernel));
    };
    with_offer(std::vector(free.begin(), free.end()), -1, nullptr,
               [&](const Offer& offer) { offer.ask(device().declarations->claim, take); });
  }

  void note_miss(int32_t lead, const std::string& reason) {
    if (!reason.empty()) found_.misses.try_emplace({target_, graph_.nodes[lead].name}, reason);
  }

  void try_quantized_rows(int32_t n) {
    const auto& table = device().declarations->quantized;
    const auto rows = table.find(graph_.nodes[n].op);
    if (rows == table.end()) return;
    for (const bp_op& row : rows->second) {
      if (!is_free(n)) return;
      std::set<int32_t> nodes{n};
      std::string reason = take_operands(n, row, nodes);
      if (reason.empty()) reason = take_result(n, row, nodes);
      if (!reason.empty()) {
        reason = concat(device().declarations->plugin, " implements ", graph_.nodes[n].op,
                        " only when quantised, and ", reason);
      }
      if (reason.empty())
        reason = form_mismatch(graph_, graph_.nodes[n], device(), row, may_relayout_);
      bp_kernel kernel = row.kernel == nullptr ? bp_kernel{} : *row.kernel;
      // The kernel is asked once the nodes have its layout.
      if (((row.flags & BP_OP_CHANNELS_LAST) != 0) != graph_.nodes[n].channels_last)
        kernel.check = nullptr;
      note_miss(n, reason.empty() ? accept({nodes.begin(), nodes.end()}, n, &row, kernel) : reason);
    }
  }

  std::string codes_mismatch(ValueId codes, bp_dtypes allowed) const {
    const DType dtype = graph_[codes].facts.dtype;
    if (contains(allowed, dtype)) return {};
    return concat("it has codes of ", dtype, ", not ", names(allowed));
  }

  bool has_one_reader(ValueId value) const {
    const std::vector<int32_t>& readers = uses_.readers[value];
    return !uses_.is_output[value] && !readers.empty() && readers.front() == readers.back();
  }

  /// Each of these two adds nodes of the pattern, and gives what is amiss.
  std::string take_operands(int32_t n, const bp_op& row, std::set<int32_t>& nodes) const {
    const Node& node = graph_.nodes[n];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent || !contains(kFloats, graph_[input].facts.dtype) ||
          node.def->input(i).shape_input)
        continue;
      const int32_t maker = uses_.producer[input];
      const bool constant = graph_[input].constant;
      const bool is_weight = constant && i < 2 && node.def->is(kHeavy);
      if (maker < 0 || graph_.nodes[maker].op != "DequantizeLinear") {
        if (constant && !is_weight) continue;
        return concat("its input ", node.def->input(i).name,
                      " does not come from a DequantizeLinear");
      }
      if (!constant && !(is_free(maker) && has_one_reader(input)))
        return concat("its input ", node.def->input(i).name, " is needed elsewhere too");
      nodes.insert(maker);
      if (constant && !is_weight) continue;
      const bp_dtypes allowed = constant ? row.dtypes[1] : row.dtypes[0] & device().info.dtypes;
      if (std::string reason = codes_mismatch(graph_.nodes[maker].inputs[0], allowed);
          !reason.empty())
        return reason;
    }
    return nodes.size() > 1 ? "" : "it has no quantised input";
  }

  std::string take_result(int32_t n, const bp_op& row, std::set<int32_t>& nodes) const {
    const auto is_constant = [&](ValueId id) { return id == kAbsent || graph_[id].constant; };
    for (ValueId result : graph_.nodes[n].outputs) {
      for (bool may_clip = (row.flags & BP_OP_THEN_CLIP) != 0; result != kAbsent;
           may_clip = false) {
        const int32_t reader = has_one_reader(result) ? uses_.readers[result][0] : -1;
        const Node* next = is_free(reader) && graph_.nodes[reader].inputs[0] == result
                               ? &graph_.nodes[reader]
                               : nullptr;
        const bool clips = next != nullptr && may_clip &&
                           (next->op == "Relu" || next->op == "Clip") &&
                           std::ranges::all_of(std::span(next->inputs).subspan(1), is_constant);
        if (next == nullptr || (!clips && next->op != "QuantizeLinear"))
          return "its result does not go to a QuantizeLinear alone";
        nodes.insert(reader);
        result = clips ? next->outputs[0] : kAbsent;
        std::string reason =
            clips ? "" : codes_mismatch(next->outputs[0], row.dtypes[0] & device().info.dtypes);
        if (!reason.empty()) return reason;
      }
    }
    return {};
  }

  /// Why the node cannot be in a claim whose last node is `nodes.back()`.
  std::string obstacle(int32_t n, std::span<const int32_t> nodes) const {
    const Node& node = graph_.nodes[n];
    const Refusals& refusals = request_.refusals;
    if (const auto refused = refusals.unclaimed.find(node.name);
        refused != refusals.unclaimed.end())
      return refused->second;
    if (const auto full = refusals.reasons.find({device().name, node.name});
        full != refusals.reasons.end())
      return full->second;
    if (found_.of_node[n] >= 0) return concat(quote(node.name), " is claimed already");
    const int pin = pin_of(node, request_);
    if (pin >= 0 && pin != target_) return concat(quote(node.name), " is pinned elsewhere");
    for (const ValueId output : node.outputs) {
      if (output == kAbsent) continue;
      for (const int32_t reader : uses_.readers[output]) {
        if (reader > nodes.back() || std::ranges::binary_search(nodes, reader)) continue;
        return concat(quote(graph_[output].name), " is read before the pattern's last node");
      }
    }
    return {};
  }

  /// Gives the reason if it does not.
  std::string accept(const std::vector<int32_t>& nodes, int32_t lead, const bp_op* row,
                     const bp_kernel& kernel) {
    FoundClaims::Found found{{target_, kernel, {}}, {}, lead, row, {}};
    for (const int32_t n : nodes) {
      if (is_constant(graph_, graph_.nodes[n])) {
        found.claim.foldable.push_back(graph_.nodes[n].outputs[0]);
      } else {
        found.nodes.push_back(n);
      }
    }
    for (const int32_t n : found.nodes) {
      if (std::string reason = obstacle(n, found.nodes); !reason.empty()) return reason;
    }
    Placement& placement = found.placement;
    placement.pinned = pin_of(graph_.nodes[lead], request_) == target_;
    if (!placement.pinned && std::cmp_greater_equal(target_, request_.listed)) return {};
    for (int earlier = 0; !placement.pinned && earlier < target_; ++earlier) {
      const Placement alone =
          try_target(graph_, graph_.nodes[lead], request_, earlier, may_relayout_);
      if (alone.target >= 0) return {};
      placement.how = How::rerouted;
      placement.reason += concat(earlier == 0 ? "" : "; ", alone.reason);
    }
    if (placement.pinned) placement.reason = "pinned";
    std::string reason =
        with_offer(nodes, lead, row, [&](const Offer& offer) { return offer.objection(kernel); });
    if (!reason.empty()) return reason;
    placement.claim = static_cast<int32_t>(found_.all.size());
    for (const int32_t n : found.nodes) found_.of_node[n] = placement.claim;
    found_.all.push_back(std::move(found));
    return {};
  }

  Graph& graph_;
  const PlanRequest& request_;
  bool may_relayout_;
  Uses uses_;
  int target_ = 0;
  FoundClaims found_;
};

}  // namespace

FoundClaims find_claims(Graph& graph, const PlanRequest& request, bool may_relayout) {
  const auto claims = [](const Target& target) {
    return target.declarations->claim != nullptr || !target.declarations->quantized.empty();
  };
  if (std::ranges::any_of(request.targets, claims))
    return ClaimFinder(graph, request, may_relayout).find();
  return {{}, std::vector<int32_t>(graph.nodes.size(), -1), {}};
}

}  // namespace bp
