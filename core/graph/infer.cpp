#include "graph/infer.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "graph/inference.hpp"
#include "graph/irregular.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

using Inputs = std::span<const Facts* const>;

std::vector<Facts> run_rule(const Node& node, Inputs inputs) {
  Inference inference(node, inputs);
  try {
    node.def->infer(inference);
  } catch (const RankUnknown&) {
    return inference.finish();
  }
  return inference.finish();
}

std::vector<Facts> run_rule_channels_last(const Node& node, Inputs inputs) {
  if (!node.def->is(kSpatial) || (node.op == "MaxPool" && node.output(1) != kAbsent)) {
    fail(BP_INVALID, "it has no channels-last form");
  }
  Facts first{inputs[0]->dtype, false, false, inputs[0]->shape, {}, {}};
  if (first.rank() > 2) {
    std::rotate(first.shape->begin() + 1, first.shape->end() - 1, first.shape->end());
  }
  std::vector<const Facts*> permuted(inputs.begin(), inputs.end());
  permuted[0] = &first;
  std::vector<Facts> outputs = run_rule(node, permuted);
  if (outputs[0].rank() > 2) {
    Dims& shape = *outputs[0].shape;
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  return outputs;
}

Facts without_shape(const Facts& facts) {
  return {facts.dtype, facts.sequence, facts.optional, {}, {}, {}};
}

/// What a body may assume of a value that it captures.
Facts captured(Facts facts) {
  if (facts.ints && !std::ranges::all_of(*facts.ints, &Dim::is_constant)) facts.ints.reset();
  return facts;
}

/// A loop's iteration number or condition: a scalar, unless the body declares a list of one.
void set_single(Facts& facts, DType dtype) {
  facts = tensor_facts(dtype, Shape(facts.rank() == 1 ? 1 : 0, 1));
}

/// What holds for a loop-carried value on every iteration.
struct Carried {
  Facts facts;
  std::vector<bool> varies;  ///< For each dimension, whether it has a symbol of its own by now.

  explicit Carried(const Facts& initial)
      : facts(without_shape(initial)), varies(std::max(initial.rank(), 0)) {
    facts.shape = initial.shape;
  }

  /// Makes the facts cover `next` too. False if they already did.
  bool widen(const Facts& next) {
    bool changed = next.optional && !facts.optional;
    facts.optional = facts.optional || next.optional;
    if (facts.dtype == DType::unknown && next.dtype != DType::unknown) {
      facts.dtype = next.dtype;
      changed = true;
    }
    if (!facts.shape) return changed;
    if (facts.rank() != next.rank()) {
      facts.shape.reset();
      return true;
    }
    for (size_t i = 0; i < varies.size(); ++i) {
      if (varies[i] || (*facts.shape)[i] == (*next.shape)[i]) continue;
      (*facts.shape)[i] = Dim::symbol();
      varies[i] = changed = true;
    }
    return changed;
  }
};

/// Infers the nodes of one graph, at some depth of bodies.
struct Walk {
  /// Bounds on the search for what a loop keeps fixed, which would otherwise be quadratic in the
  /// carried values and exponential in the nesting. Past them, carried ranks are unknown.
  static constexpr int kMaxPasses = 4;
  static constexpr int kMaxLoopDepth = 3;

  const CustomRule& custom;
  bool in_body = false;
  int loop_depth = 0;

  void infer_nodes(Graph& graph) const {
    for (Node& node : graph.nodes) infer(graph, node);
  }

  void infer(Graph& graph, Node& node) const {
    std::vector<const Facts*> inputs;
    inputs.reserve(node.inputs.size());
    bool constant = node.def != nullptr && !node.def->is(kRandom | kControl);
    for (const ValueId id : node.inputs) {
      inputs.push_back(id == kAbsent ? nullptr : &graph[id].facts);
      constant = constant && (id == kAbsent || graph[id].constant);
    }
    if (node.op == "If") infer_branches(node, inputs);
    if (node.op == "Loop") infer_loop(node, inputs);
    // Without a rule, a custom op's outputs keep the facts that the file gave them.
    if (node.def == nullptr && !custom) return;
    std::vector<Facts> outputs = in_body ? apply_leniently(node, inputs) : apply(node, inputs);
    for (size_t i = 0; i < std::min(outputs.size(), node.outputs.size()); ++i) {
      if (node.outputs[i] == kAbsent) continue;
      Value& value = graph[node.outputs[i]];
      value.facts = std::move(outputs[i]);
      value.constant = constant;
    }
  }

  std::vector<Facts> apply(const Node& node, Inputs inputs) const {
    return node.def != nullptr ? infer_node(node, inputs) : custom(node, inputs);
  }

  std::vector<Facts> apply_leniently(const Node& node, Inputs inputs) const {
    try {
      return apply(node, inputs);
    } catch (const Error&) {
      // A fault that does not come from the shapes is thrown again.
      std::vector<Facts> bare(inputs.size());
      std::vector<const Facts*> pointers(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i] != nullptr) pointers[i] = &(bare[i] = without_shape(*inputs[i]));
      }
      return apply(node, pointers);
    }
  }

  static void bind_captures(const Node& node, Inputs inputs, Graph& body) {
    for (size_t i = 1; i <= node.captures; ++i) {
      body[body.inputs[body.inputs.size() - i]].facts = captured(*inputs[inputs.size() - i]);
    }
  }

  void infer_branches(Node& node, Inputs inputs) const {
    const auto fits = [&](const Graph& body) {
      return body.inputs.size() == node.captures && body.outputs.size() == node.outputs.size();
    };
    if (node.bodies.size() != 2 || inputs.size() != node.captures + 1 ||
        !std::ranges::all_of(node.bodies, fits)) {
      fail(BP_INVALID, node_label(node), ": it needs a condition, and two branches that each have ",
           "no inputs and ", counted(node.outputs.size(), "output"));
    }
    for (Graph& body : node.bodies) {
      bind_captures(node, inputs, body);
      Walk{custom, true, loop_depth}.infer_nodes(body);
    }
  }

  void infer_loop(Node& node, Inputs inputs) const {
    const size_t count = inputs.size() - node.captures - 2;
    if (node.bodies.size() != 1 || inputs.size() < node.captures + 2 ||
        node.bodies[0].inputs.size() != inputs.size() || node.outputs.size() < count ||
        node.bodies[0].outputs.size() != node.outputs.size() + 1) {
      fail(BP_INVALID, node_label(node), ": its body must take the iteration, the condition and ",
           "the carried values, and give the condition and one value for each output");
    }
    Graph& body = node.bodies[0];
    bind_captures(node, inputs, body);
    set_single(body[body.inputs[0]].facts, DType::i64);
    set_single(body[body.inputs[1]].facts, DType::boolean);
    std::vector<Carried> carried;
    for (size_t i = 0; i < count; ++i) carried.emplace_back(*inputs[i + 2]);
    for (int pass = 1;; ++pass) {
      const bool last = pass == kMaxPasses || loop_depth >= kMaxLoopDepth;
      for (size_t i = 0; i < count; ++i) {
        if (last) carried[i].facts.shape.reset();
        body[body.inputs[i + 2]].facts = carried[i].facts;
      }
      Walk{custom, true, loop_depth + 1}.infer_nodes(body);
      bool changed = false;
      for (size_t i = 0; i < count; ++i) {
        changed = carried[i].widen(body[body.outputs[i + 1]].facts) || changed;
      }
      if (last || !changed) return;
    }
  }
};

}  // namespace

std::vector<Facts> infer_node(const Node& node, std::span<const Facts* const> inputs) {
  try {
    return node.channels_last ? run_rule_channels_last(node, inputs) : run_rule(node, inputs);
  } catch (const Irregular& error) {
    fail_irregular(error.form(), node_label(node), ": ", error.what());
  } catch (const Error& error) {
    fail(error.status(), node_label(node), ": ", error.what());
  }
}

void infer_outputs(Graph& graph, Node& node, const CustomRule& custom) {
  Walk{custom}.infer(graph, node);
}

void infer_graph(Graph& graph, const CustomRule& custom) { Walk{custom}.infer_nodes(graph); }

}  // namespace bp
