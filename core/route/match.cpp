#include "route/match.hpp"

#include <algorithm>

#include "abi/abi_graph.hpp"
#include "graph/ops/history.hpp"

namespace bp {
namespace {

/// Calls `visit(variable, dtype)` for each operand that the kernel gets in device memory. Fixed
/// dtypes have the variable -1, and those read on the host are left out.
template <class Visit>
void each_operand(const Graph& graph, const Node& node, const bp_op* row, const Visit& visit) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (node.inputs[i] == kAbsent) continue;
    const int variable = node.def == nullptr ? 0 : node.def->input(i).variable;
    if (variable < 0 && reads_on_host(node, row, i)) continue;
    visit(variable, graph[node.inputs[i]].facts.dtype);
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    visit(node.def == nullptr ? 0 : node.def->output(i).variable,
          graph[node.outputs[i]].facts.dtype);
  }
}

bp_dtypes allowed(std::span<const bp_dtypes> sets, size_t variable, DType first) {
  return variable < sets.size() && (variable == 0 || sets[variable] != 0) ? sets[variable]
                                                                          : bit(first);
}

/// Empty if the row takes the node's dtypes.
std::string dtype_mismatch(const Graph& graph, const Node& node, const Target& target,
                           const bp_op& row) {
  const std::vector<bp_dtypes> sets = row_dtypes(target, node.def, row);
  const DType first = main_dtype(graph, node);
  const std::string& plugin = target.declarations->plugin;
  std::string reason;
  each_operand(graph, node, &row, [&](int variable, DType dtype) {
    if (!reason.empty()) return;
    if (!contains(target.info.dtypes, dtype)) {
      reason = concat(target.name, " does not support ", dtype);
    } else if (variable >= 0 && !contains(allowed(sets, variable, first), dtype)) {
      const std::string takes = names(allowed(sets, variable, first));
      reason = concat(plugin, " implements ", printable(node.op), " for ",
                      takes.empty() ? "other dtypes" : takes, " only");
      if (variable > 0) reason += concat(" where this node has ", dtype);
    }
  });
  return reason;
}

ValueId clone(Graph& graph, ValueId id) {
  Value copy = graph[id];
  graph.values.push_back(std::move(copy));
  return static_cast<ValueId>(graph.values.size() - 1);
}

bool can_relayout(const Graph& graph, const Node& node) {
  constexpr int kLeastRank = 3;
  return node.def != nullptr && node.def->is(kSpatial) && node.output(1) == kAbsent &&
         graph[node.inputs[0]].facts.rank() >= kLeastRank &&
         graph[node.outputs[0]].facts.rank() >= kLeastRank;
}

Node relaid(Graph& graph, Node node) {
  node.channels_last = true;
  for (ValueId* id : {node.inputs.data(), node.outputs.data()}) {
    *id = clone(graph, *id);
    graph[*id].data = nullptr;
    Dims& shape = *graph[*id].facts.shape;
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  return node;
}

/// Empty if the kernel's `check` accepts the node.
std::string run_check(const Graph& graph, const Node& node, const Target& target,
                      const bp_op& row) {
  const AbiGraph abi(graph, node, &row);
  const Frame frame(abi, graph);
  PlanningServices services(abi, graph);
  const bp_call call = make_call(target, row.kernel, frame, services);
  const bp_status status = row.kernel->check(&call);
  const std::string& plugin = target.declarations->plugin;
  if (status == BP_UNSUPPORTED) return concat(plugin, " declines it: ", take_plugin_message());
  check_status(status, plugin, " failed to check ", quote(node.name));
  return {};
}

std::string row_mismatch(Graph& graph, const Node& node, const Target& target, const bp_op& row,
                         bool may_relayout) {
  std::string reason = form_mismatch(graph, node, target, row, may_relayout);
  if (reason.empty()) reason = dtype_mismatch(graph, node, target, row);
  if (!reason.empty() || row.kernel == nullptr || row.kernel->check == nullptr) return reason;
  const bool last = (row.flags & BP_OP_CHANNELS_LAST) != 0;
  return run_check(graph, last == node.channels_last ? node : relaid(graph, node), target, row);
}

using FactsById = std::map<ValueId, Facts>;

/// Collects what a custom op's `infer` says.
class InferServices : public CallServices {
 public:
  InferServices(const AbiGraph& abi, FactsById& facts) : abi_(abi), facts_(facts) {}

  const void* constant(int32_t /*value*/) override {
    fail(BP_UNSUPPORTED, "a shape rule cannot read constants");
  }

  void output(int32_t value, DType dtype, int32_t rank, const int64_t* shape) override {
    if (!abi_.entry(value).output) fail(BP_INVALID, "value ", value, " is not an output");
    Facts& facts = facts_[abi_.entry(value).value];
    facts = {};
    facts.dtype = dtype;
    if (rank >= 0) facts.shape.emplace();
    for (int32_t i = 0; i < rank; ++i)
      facts.shape->push_back(shape[i] < 0 ? Dim::symbol() : shape[i]);
  }

 private:
  const AbiGraph& abi_;
  FactsById& facts_;
};

/// The node is not copied, since its attributes may hold a whole forest.
std::vector<Facts> infer_custom(const Node& node, std::span<const Facts* const> inputs,
                                const Target* target, const bp_op* row) {
  FactsById facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    facts[node.inputs[i]].dtype = inputs[i]->dtype;
    facts[node.inputs[i]].shape = inputs[i]->shape;
  }
  for (const ValueId output : node.outputs) facts[output] = facts[node.input(0)];
  if (row->infer != nullptr) {
    const AbiGraph abi(Graph(), node, row);
    const Frame frame(abi, [&](ValueId id) -> const Facts& { return facts[id]; });
    InferServices services(abi, facts);
    const bp_call call = make_call(*target, row->kernel, frame, services);
    check_status(row->infer(&call), "node ", quote(node.name), " (", printable(node.op), ")");
  }
  std::vector<Facts> results;
  for (const ValueId output : node.outputs) results.push_back(facts[output]);
  return results;
}

}  // namespace

std::vector<bp_dtypes> row_dtypes(const Target& target, const OpDef* def, const bp_op& row) {
  const bp_dtypes device = target.info.dtypes;
  if (def == nullptr) return {row.num_dtypes == 0 ? 0 : row.dtypes[0] & device};
  std::vector<bp_dtypes> sets;
  for (size_t v = 0; v < def->variables.size(); ++v) {
    const bool index = v > 0 && (def->variables[v] & ~kIndices) == 0;
    const bp_dtypes declared = v < row.num_dtypes ? row.dtypes[v] : (index ? bit(DType::i64) : 0);
    sets.push_back(declared & def->variables[v] & device);
    // A declared set that came out empty must not read as "the same as T".
    if (v > 0 && declared != 0 && sets.back() == 0) sets.back() = bit(DType::unknown);
  }
  while (sets.size() > 1 && sets.back() == 0) sets.pop_back();
  return sets;
}

bool supports(const Target& target, std::string_view op, std::span<const DType> dtypes) {
  const auto rows = target.declarations->ops.find(op);
  if (rows == target.declarations->ops.end()) return false;
  const OpDef* def = find_op(op);
  return std::ranges::any_of(rows->second, [&](const bp_op& row) {
    const std::vector<bp_dtypes> sets = row_dtypes(target, def, row);
    for (size_t v = 0; v < dtypes.size(); ++v) {
      const bool has_variable = def == nullptr || v < def->variables.size();
      const bp_dtypes takes = allowed(sets, def == nullptr ? 0 : v, dtypes[0]);
      if (!contains(has_variable ? takes : target.info.dtypes, dtypes[v])) return false;
    }
    return true;
  });
}

std::string form_mismatch(const Graph& graph, const Node& node, const Target& target,
                          const bp_op& row, bool may_relayout) {
  if (node.def != nullptr && row.version != BP_OPSET) {
    Node old = node;
    const std::string obstacle = row.version > BP_OPSET
                                     ? concat("this core ends at opset ", BP_OPSET)
                                     : downgrade(graph, old, row.version);
    if (!obstacle.empty()) {
      return concat(target.declarations->plugin, " implements ", node.op, " as of opset ",
                    row.version, ", and ", obstacle);
    }
  }
  const bool last = (row.flags & BP_OP_CHANNELS_LAST) != 0;
  if (last != node.channels_last && !(last && may_relayout && can_relayout(graph, node))) {
    return concat(target.declarations->plugin, " implements ", node.op, " with channels ",
                  last ? "last" : "first", " only");
  }
  return {};
}

Match match(Graph& graph, const Node& node, const Target& target, bool may_relayout) {
  const Declarations& declared = *target.declarations;
  const auto rows = declared.ops.find(node.op);
  if (rows == declared.ops.end()) {
    if (!declared.loss.empty()) return {nullptr, declared.loss};
    if (declared.quantized.contains(node.op))
      return {nullptr, concat(declared.plugin, " implements ", node.op, " only when quantised")};
    return {nullptr, concat(declared.plugin, " does not implement ", printable(node.op))};
  }
  Match result;
  for (const bp_op& row : rows->second) {
    std::string reason = row_mismatch(graph, node, target, row, may_relayout);
    if (reason.empty()) return {&row, {}};
    // A row with the right dtypes has the more telling reason.
    if (result.reason.empty() || dtype_mismatch(graph, node, target, row).empty()) {
      result.reason = std::move(reason);
    }
  }
  return result;
}

std::optional<Node> with_dtype(Graph& graph, const Node& node, bp_dtypes from, DType to) {
  if (node.op == "Cast" || node.op == "BitCast") return std::nullopt;
  const auto changes = [&](ValueId id) {
    return id != kAbsent && contains(from, graph[id].facts.dtype);
  };
  Node copy = node;
  for (size_t i = 0; i < copy.inputs.size(); ++i) {
    if (!changes(copy.inputs[i]) || reads_on_host(node, nullptr, i)) continue;
    copy.inputs[i] = clone(graph, copy.inputs[i]);
    graph[copy.inputs[i]].facts.dtype = to;
    graph[copy.inputs[i]].data = nullptr;
  }
  if (copy.inputs == node.inputs) return std::nullopt;
  // The op's own rule says which outputs follow, since an attribute may fix one's dtype.
  std::vector<Facts> results;
  if (node.def != nullptr) {
    std::vector<const Facts*> inputs;
    for (const ValueId id : copy.inputs)
      inputs.push_back(id == kAbsent ? nullptr : &graph[id].facts);
    try {
      results = infer_node(copy, inputs);
    } catch (const Error&) {
      return std::nullopt;
    }
  }
  for (size_t i = 0; i < copy.outputs.size(); ++i) {
    if (!changes(copy.outputs[i]) || (!results.empty() && results[i].dtype != to)) continue;
    copy.outputs[i] = clone(graph, copy.outputs[i]);
    graph[copy.outputs[i]].facts.dtype = to;
  }
  return copy;
}

DType main_dtype(const Graph& graph, const Node& node) {
  DType found = DType::unknown;
  each_operand(graph, node, nullptr, [&](int variable, DType dtype) {
    if (variable == 0 && found == DType::unknown) found = dtype;
  });
  const bool use_output = found == DType::unknown && node.output(0) != kAbsent;
  return use_output ? graph[node.outputs[0]].facts.dtype : found;
}

CustomRule custom_rule(std::span<const Target> targets) {
  return [targets](const Node& node, std::span<const Facts* const> inputs) {
    for (const Target& target : targets) {
      const auto rows = target.declarations->ops.find(node.op);
      if (rows == target.declarations->ops.end()) continue;
      return infer_custom(node, inputs, &target, rows->second.data());
    }
    fail(BP_UNSUPPORTED, "no device implements ", printable(node.op));
  };
}

}  // namespace bp
