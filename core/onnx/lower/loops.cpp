// Scan and SequenceMap, as Loop.
#include <algorithm>
#include <utility>

#include "onnx/lower/lowering.hpp"
#include "onnx/parse/messages.hpp"

namespace bp::onnx {
namespace {

constexpr const char* kBodyShapes = "body_shapes";

/// Turns the body of another op into a Loop's, by adding nodes before and after its own.
class LoopBody {
 public:
  LoopBody(Lowerer& outer, Node& node) : outer_(outer), node_(node), inner(outer.in(draft_)) {
    Graph& graph = draft_.graph = std::move(node.bodies.at(0));
    own_nodes_ = std::exchange(graph.nodes, {});
    const auto captures = static_cast<ptrdiff_t>(node.captures);
    captured_.assign(node.inputs.end() - captures, node.inputs.end());
    capture_inputs_.assign(graph.inputs.end() - captures, graph.inputs.end());
    operands.assign(node.inputs.begin(), node.inputs.end() - captures);
    inputs.assign(graph.inputs.begin(), graph.inputs.end() - captures);
    outputs = graph.outputs;
    if (inputs.size() != operands.size() || outputs.size() != node.outputs.size()) {
      fail(BP_INVALID, "its body has ", counted(inputs.size(), "input"), " and ",
           counted(outputs.size(), "output"), ", where it needs ", operands.size(), " and ",
           node.outputs.size());
    }
    if (operands.empty() || std::ranges::count(operands, kAbsent) > 0) {
      fail(BP_INVALID, "one of its inputs is missing");
    }
    iteration = add_input("iteration");
  }

  /// A value for the caller to list among the carried inputs.
  ValueId add_input(std::string_view name) {
    return draft_.graph.add_value(concat(node_.name, "/", name));
  }

  ValueId capture(ValueId outer_value) {
    captured_.push_back(outer_value);
    return capture_inputs_.emplace_back(draft_.graph.add_value(outer_.graph()[outer_value].name));
  }

  /// Makes the node that was added last produce what used to be an input.
  void feed(ValueId old_input) {
    draft_.graph.values.pop_back();
    draft_.graph.nodes.back().outputs[0] = old_input;
  }

  void add_own_nodes() { std::ranges::move(own_nodes_, std::back_inserter(draft_.graph.nodes)); }

  /// Adds the Loop. `carried` are the body's inputs that start as `initial`.
  ValueIds finish(ValueId trips, const ValueIds& initial, const ValueIds& carried) {
    Graph& graph = draft_.graph;
    const ValueId condition = add_input("condition");
    graph.inputs = joined(joined({iteration, condition}, carried), capture_inputs_);
    graph.outputs = joined({condition}, outputs);
    const ValueIds given = joined(joined({trips, kAbsent}, initial), captured_);
    Node loop = make_node("Loop", given, outputs.size(), node_.name);
    if (node_.has(kBodyShapes)) loop.attributes[kBodyShapes] = node_.attributes.at(kBodyShapes);
    loop.captures = captured_.size();
    loop.bodies.push_back(std::move(graph));
    return outer_.add(std::move(loop));
  }

 private:
  static ValueIds joined(ValueIds first, const ValueIds& second) {
    first.insert(first.end(), second.begin(), second.end());
    return first;
  }

  Lowerer& outer_;
  Node& node_;
  Draft draft_;
  std::vector<Node> own_nodes_;
  ValueIds captured_, capture_inputs_;

 public:
  Lowerer inner;
  ValueIds operands;         ///< The node's inputs, less its captures.
  ValueIds inputs, outputs;  ///< The body's, likewise.
  ValueId iteration;
};

int64_t list_entry(const Node& node, std::string_view attribute, size_t index, size_t count) {
  const auto list = node.get_ints(attribute);
  if (list.empty()) return 0;
  if (list.size() != count) fail(BP_INVALID, attribute, " must have ", counted(count, "value"));
  return list[index];
}

/// Moves the first dimension to `axis`, whatever the rank.
ValueId move_first_axis(Lowerer& b, ValueId x, int64_t axis) {
  if (axis == 0) return x;
  if (std::abs(static_cast<double>(axis)) > kMaxRank) fail(BP_INVALID, "it has the axis ", axis);
  const int64_t cut = axis == -1 ? INT32_MAX : axis + 1;
  const ValueId first = b.op("Shape", {x}, {{"end", 1}});
  const ValueId before = b.op("Shape", {x}, {{"start", 1}, {"end", cut}});
  const ValueId after = b.op("Shape", {x}, {{"start", cut}});
  const ValueId blocks =
      b.reshape_to(x, {first, b.op("ReduceProd", {before}), b.op("ReduceProd", {after})});
  return b.reshape_to(b.op("Transpose", {blocks}, {{"perm", Shape{1, 0, 2}}}),
                      {before, first, after});
}

}  // namespace

void note_body_shapes(const GraphProto& body, Node& loop) {
  Shape numbers;
  for (const ValueInfo& output : body.outputs) {
    const auto& shape = output.type.shape;
    numbers.push_back(shape ? std::ssize(*shape) : -1);
    if (!shape) continue;
    for (const Dimension& dimension : *shape) numbers.push_back(dimension.extent);
  }
  loop.attributes[kBodyShapes] = std::move(numbers);
}

ValueIds lower_scan(Lowerer& b, Node& node) {
  LoopBody body(b, node);
  const auto scanned = static_cast<size_t>(node.get_int("num_scan_inputs"));
  const size_t states = body.operands.size() - scanned;
  if (scanned == 0 || scanned > body.operands.size() || states > body.outputs.size()) {
    fail(BP_INVALID, "num_scan_inputs does not fit its inputs and outputs");
  }
  const ValueId trips =
      b.dimension(body.operands[states], list_entry(node, "scan_input_axes", 0, scanned));
  for (size_t i = 0; i < scanned; ++i) {
    const bool backwards = list_entry(node, "scan_input_directions", i, scanned) != 0;
    const ValueId position =
        backwards ? body.inner.op("Sub", {body.inner.index(-1), body.iteration}) : body.iteration;
    body.inner.op("Gather", {body.capture(body.operands[states + i]), position},
                  {{"axis", list_entry(node, "scan_input_axes", i, scanned)}});
    body.feed(body.inputs[states + i]);
  }
  body.add_own_nodes();
  body.operands.resize(states);
  body.inputs.resize(states);
  ValueIds results = body.finish(trips, body.operands, body.inputs);

  const size_t stacked = results.size() - states;
  for (size_t i = 0; i < stacked; ++i) {
    ValueId& result = results[states + i];
    if (list_entry(node, "scan_output_directions", i, stacked) != 0) {
      result = b.slice(result, 0, -1, INT64_MIN, -1);
    }
    result = move_first_axis(b, result, list_entry(node, "scan_output_axes", i, stacked));
  }
  return results;
}

/// A Scan over the batch, whose body is today's Scan.
ValueIds lower_batched_scan(Lowerer& b, Node& node) {
  if (node.inputs.size() <= node.captures) fail(BP_INVALID, "it has no inputs");
  if (node.input(0) != kAbsent) fail(BP_UNSUPPORTED, "sequence_lens of opset 8 is not supported");
  node.inputs.erase(node.inputs.begin());
  Node batch = make_node("Scan", node.inputs, 0, std::exchange(node.name, ""));
  batch.outputs = node.outputs;
  batch.captures = node.captures;
  set(batch, {"num_scan_inputs", node.inputs.size() - node.captures});

  Draft item;
  for (ValueId& input : node.inputs) input = item.graph.add_value(concat(batch.name, "/item"));
  item.graph.inputs = node.inputs;
  if (node.has("directions")) {
    node.attributes["scan_input_directions"] = node.attributes["directions"];
  }
  Lowerer inner = b.in(item);
  item.graph.outputs = lower_scan(inner, node);
  batch.bodies.push_back(std::move(item.graph));
  return lower_scan(b, batch);
}

ValueIds lower_sequence_map(Lowerer& b, Node& node) {
  LoopBody body(b, node);
  for (size_t i = 0; i < body.operands.size(); ++i) {
    const bool sequence = i == 0 || b.facts(body.operands[i]).sequence;
    const ValueId whole = body.capture(body.operands[i]);
    if (sequence) {
      body.inner.op("SequenceAt", {whole, body.iteration});
    } else {
      body.inner.op("Identity", {whole});
    }
    body.feed(body.inputs[i]);
  }
  body.add_own_nodes();
  ValueIds initial, carried;
  for (ValueId& output : body.outputs) {
    const DType dtype = body.inner.graph()[output].facts.dtype;
    if (dtype == DType::unknown) fail(BP_UNSUPPORTED, "its body does not give its outputs' types");
    initial.push_back(b.op("SequenceEmpty", {}, {{"dtype", static_cast<int>(dtype)}}));
    output =
        body.inner.op("SequenceInsert", {carried.emplace_back(body.add_input("so_far")), output});
  }
  return body.finish(b.op("SequenceLength", {body.operands[0]}), initial, carried);
}

}  // namespace bp::onnx
