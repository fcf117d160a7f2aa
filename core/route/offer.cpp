#include "route/offer.hpp"

#include <algorithm>

#include "graph/builder.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

class Proposals : public PlanningServices {
 public:
  Proposals(const AbiGraph& abi, const Offer& offer)
      : PlanningServices(abi, offer.graph), offered_(offer.nodes) {}

  void propose(std::span<const int32_t> nodes, const bp_kernel* kernel) override {
    std::set<int32_t> members;
    for (const int32_t index : nodes) {
      if (index < 0 || index >= std::ssize(offered_))
        fail(BP_INVALID, "the proposed node ", index, " is not in the graph");
      members.insert(offered_[index]);
    }
    made.emplace_back(std::vector(members.begin(), members.end()), sized_copy(kernel));
  }

  std::vector<std::pair<std::vector<int32_t>, bp_kernel>> made;

 private:
  std::span<const int32_t> offered_;
};

}  // namespace

void Offer::ask(bp_status (*pass)(const bp_call*),
                const std::function<void(std::vector<int32_t>, const bp_kernel&)>& take) const {
  const AbiGraph abi(graph, members, needed_outside);
  const Frame frame(abi, graph);
  Proposals proposals(abi, *this);
  const bp_call call = make_call(target, nullptr, frame, proposals);
  check_status(pass(&call), target.name, " failed to group nodes");
  for (auto& [proposed, kernel] : proposals.made) take(std::move(proposed), kernel);
}

std::string Offer::objection(const bp_kernel& kernel) const {
  std::set<ValueId> made;
  for (const AbiGraph::Member& member : members) {
    const Node& node = *member.node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!made.contains(node.inputs[i]) || !reads_on_host(node, member.row, i)) continue;
      return concat(quote(node.name), " must read on the host what the same kernel makes");
    }
    if (!member.foldable) made.insert(node.outputs.begin(), node.outputs.end());
    made.erase(kAbsent);
  }
  if (kernel.check == nullptr) return {};
  const AbiGraph abi(graph, members, needed_outside);
  const Frame frame(abi, graph);
  PlanningServices services(abi, graph);
  const bp_call call = make_call(target, &kernel, frame, services);
  const bp_status status = kernel.check(&call);
  const std::string& plugin = target.declarations->plugin;
  if (status == BP_UNSUPPORTED) return concat(plugin, " declines it: ", take_plugin_message());
  check_status(status, plugin, " failed to check ", quote(members[0].node->name));
  return {};
}

bool is_constant(const Graph& graph, const Node& node) {
  return node.output(0) != kAbsent && graph[node.outputs[0]].constant;
}

void add_foldable(const Graph& graph, const Uses& uses, const Node& node,
                  std::set<int32_t>& nodes) {
  for (ValueId value : node.inputs) {
    while (value != kAbsent && graph[value].constant) {
      const int32_t n = uses.producer[value];
      if (n < 0 || !is_one_of(graph.nodes[n].op, {"Cast", "DequantizeLinear"}) ||
          !nodes.insert(n).second)
        break;
      value = graph.nodes[n].inputs[0];
    }
  }
}

int32_t lead_of(const Graph& graph, std::span<const int32_t> nodes) {
  const auto weight = [&](int32_t n) {
    const Node& node = graph.nodes[n];
    if (is_constant(graph, node) || (node.def != nullptr && node.def->is(kView))) return 0;
    if (is_one_of(node.op, {"Cast", "DequantizeLinear", "QuantizeLinear"})) return 1;
    return node.def != nullptr && node.def->is(kHeavy) ? 3 : 2;
  };
  const auto lead = std::ranges::max_element(nodes, {}, weight);
  return lead == nodes.end() || weight(*lead) == 0 ? -1 : *lead;
}

}  // namespace bp
