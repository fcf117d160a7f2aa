// Rounding every widened value would cost two casts a node, and would break every fusion. A value
// may keep its extra digits and range as long as they can only make a later sum more exact.
#include "route/rounding.hpp"

#include <algorithm>

#include "graph/builder.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Whether the result jumps at some number, so that any rounding on the way there can change it.
bool tests(const Graph& graph, const Node& node) {
  if (node.op == "Cast") return !contains(kFloats, graph[node.outputs[0]].facts.dtype);
  return is_one_of(node.op, {"Ceil", "Equal", "Floor", "Greater", "GreaterOrEqual", "IsInf",
                             "IsNaN", "Less", "LessOrEqual", "Mod", "NonZero", "OneHot", "Round",
                             "Shrink", "Sign", "ThresholdedRelu"});
}

/// Whether the node shows every digit of its input, or tells apart numbers that round alike.
bool exposes(const Node& node) {
  return node.def == nullptr || (node.op == "MaxPool" && node.output(1) != kAbsent) ||
         is_one_of(node.op, {"ArgMax", "ArgMin", "Cast", "Hardmax", "TopK", "Unique"});
}

/// Whether it only chooses among its inputs, so that rounding before and after it is the same.
bool selects(const Node& node) {
  return !exposes(node) &&
         (node.def->is(kView | kMovement) ||
          is_one_of(node.op, {"Abs", "Clip", "Compress", "GlobalMaxPool", "Max", "MaxPool", "Min",
                              "Neg", "ReduceMax", "ReduceMin", "Relu", "Where"}));
}

/// A test looks back only as far as the result of the nearest layer, so earlier ones stay fused.
bool is_layer(const Node& node) {
  return node.def == nullptr || node.op.ends_with("Normalization") ||
         (node.def->is(kHeavy | kSpatial | kControl) && !selects(node));
}

/// What the readers of one value do with it.
struct Demand {
  int readers = 0;
  bool computed_with = false;  ///< Some reader takes it in f32, and does more than select.
  bool selected = false;       ///< Some reader takes it in f32, and only selects.
  bool seen_rounded = false;   ///< By a reader, or after one that selects.
  bool exposed = false;
  bool tested = false;  ///< It leads to a test.
};

bool needs_rounding(const Demand& demand) {
  if (demand.readers == 1) return demand.computed_with && (demand.tested || demand.exposed);
  return (demand.computed_with || demand.selected) && (demand.tested || demand.seen_rounded);
}

std::vector<Demand> find_demands(const Graph& graph, std::span<const std::optional<Node>> retyped) {
  std::vector<Demand> demands(graph.values.size());
  for (const ValueId output : graph.outputs) {
    ++demands[output].readers;
    demands[output].seen_rounded = true;
  }
  for (size_t n = graph.nodes.size(); n-- > 0;) {
    const Node& node = graph.nodes[n];
    if (node.op == "Shape" || node.op == "Size") continue;
    const auto any_output = [&](bool Demand::* flag) {
      return std::ranges::any_of(node.outputs,
                                 [&](ValueId id) { return id != kAbsent && demands[id].*flag; });
    };
    // The tests and casts among an op's parts are not the file's.
    const bool tested = (!node.decomposed && tests(graph, node)) ||
                        (any_output(&Demand::tested) && !is_layer(node));
    const bool exposed = !node.decomposed && exposes(node);
    const bool selecting = selects(node);
    const bool passes_on_rounded = selecting && any_output(&Demand::seen_rounded);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent || !contains(kFloats, graph[input].facts.dtype)) continue;
      const bool wide = node.op == "Cast" || (retyped[n] && retyped[n]->inputs[i] != input);
      Demand& demand = demands[input];
      ++demand.readers;
      (selecting ? demand.selected : demand.computed_with) |= wide;
      demand.seen_rounded |= !wide || exposed || passes_on_rounded;
      demand.exposed |= exposed;
      demand.tested |= tested;
    }
  }
  return demands;
}

}  // namespace

std::vector<bool> find_roundings(const Graph& graph, std::span<const std::optional<Node>> retyped) {
  const std::vector<Demand> demands = find_demands(graph, retyped);
  std::vector<bool> rounds(graph.values.size());
  std::vector<bool> has_excess(graph.values.size());
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    const auto is_unrounded = [&](ValueId id) { return id != kAbsent && has_excess[id]; };
    if (!retyped[n] || (selects(node) && std::ranges::none_of(node.inputs, is_unrounded))) continue;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (retyped[n]->outputs[i] == output || !contains(kHalves, graph[output].facts.dtype)) {
        continue;
      }
      rounds[output] = needs_rounding(demands[output]);
      has_excess[output] = !rounds[output];
    }
  }
  return rounds;
}

}  // namespace bp
