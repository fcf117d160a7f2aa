#include "graph/rewrites/padding_proof.hpp"

#include <algorithm>
#include <cmath>

#include "graph/builder.hpp"
#include "graph/op_table.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

using Role = PaddingProof::Role;
using Packed = PaddingProof::Packed;
using Operands = std::vector<std::optional<PositionAxes>>;

/// A key with a bias this far below another's has no weight. Older exports add -10,000.
constexpr double kHidingGap = 9000;
/// Whole numbers up to this are exact in f32, in which the mask is tested.
constexpr double kMostToken = 1 << 23;

class Prover {
 public:
  Prover(const Graph& graph, ValueId mask, Interval real)
      : graph_(graph), flow_(graph, mask, real), batch_(dims(mask)[0]), length_(dims(mask)[1]) {
    proof_.mask = mask;
    proof_.real = real;
  }

  /// Whether some attention hides the mask's padding.
  bool found_attention() const { return found_attention_; }

  PaddingProof prove() {
    for (const Node& node : graph_.nodes) {
      proof_.steps.push_back(classify(node));
      if (proof_.steps.back().role == Role::whole && std::ranges::any_of(node.inputs, replaced()))
        return objected(concat(node_label(node), " may ", complaint(node)));
    }
    if (!found_attention_) return objected(no_attention());
    for (const ValueId output : graph_.outputs) {
      if (replaced()(output) && !axes_of(output))
        return objected(concat("the output ", quote(graph_[output].name), " needs every position"));
    }
    return std::move(proof_);
  }

 private:
  Dims dims(ValueId value) const {
    const Facts& facts = graph_[value].facts;
    return facts.shape && !facts.sequence && !facts.optional ? *facts.shape : Dims();
  }
  int64_t rank(ValueId value) const { return graph_[value].facts.rank(); }
  const Packed* packed(ValueId value) const {
    const auto found = proof_.packed.find(value);
    return found == proof_.packed.end() ? nullptr : &found->second;
  }
  std::optional<PositionAxes> axes_of(ValueId value) const {
    return packed(value) != nullptr ? packed(value)->axes : std::nullopt;
  }
  std::function<bool(ValueId)> replaced() const {
    return [this](ValueId value) { return packed(value) != nullptr && packed(value)->replaces; };
  }
  ValueId source_of(ValueId value) const {
    return packed(value) != nullptr ? packed(value)->source : value;
  }
  std::optional<Shape> numbers(ValueId value) const {
    if (value == kAbsent || !graph_[value].facts.ints) return std::nullopt;
    Shape elements;
    for (const Dim& element : *graph_[value].facts.ints) {
      if (!element.is_constant()) return std::nullopt;
      elements.push_back(element.value());
    }
    return elements;
  }

  PaddingProof objected(std::string objection) {
    proof_.objection = std::move(objection);
    return std::move(proof_);
  }

  std::string complaint(const Node& node) {
    if (node.op == "Attention" && !hides_padding(node)) return "attend to padded positions";
    return "carry values from padded positions to others";
  }

  std::string no_attention() const {
    const auto node = std::ranges::find(graph_.nodes, "Attention", &Node::op);
    if (node == graph_.nodes.end()) return "no attention was recognised in it";
    return concat(node_label(*node), " is not self-attention whose keys are shown to be masked ",
                  "by an input of the same batch and length");
  }

  /// The axes, if the value has the batch and the length there, and constants elsewhere.
  std::optional<PositionAxes> fits(ValueId value, int64_t axis) const {
    const Dims shape = dims(value);
    if (axis >= std::ssize(shape)) return std::nullopt;
    if (axis == 0 ? shape[0] != batch_ * length_ : shape[0] != batch_ || shape[axis] != length_)
      return std::nullopt;
    for (int64_t i = 1; i < std::ssize(shape); ++i) {
      if (i != axis && shape[i].value() < 1) return std::nullopt;
    }
    return PositionAxes{axis, std::ssize(shape)};
  }

  Tie tie_of(const Dims& shape, int64_t axis) const {
    const Dim stride = coordinate_of(shape, axis).stride;
    return {{axis == 0 ? stride * length_ : coordinate_of(shape, 0).stride, batch_},
            {stride, length_}};
  }

  /// The bounds of a value at padded positions, if it has its positions where `shape` does.
  std::optional<MaskFacts> masked(ValueId value, const Dims& shape, int64_t axis) {
    const auto facts = flow_.facts(value, shape);
    return facts && facts->tie && facts->tie->same(tie_of(shape, axis)) ? facts : std::nullopt;
  }

  bool hides_padding(const Node& node) {
    enum : size_t { kMask = 3, kPast, kLengths = 6 };
    const ValueId mask = node.input(kMask);
    const bool plain = node.input(kPast) == kAbsent && node.input(kLengths) == kAbsent &&
                       node.get_int("is_causal") == 0 && node.get_int("left_window_size") < 0 &&
                       node.get_int("right_window_size") < 0 && has_one_output(node);
    Dims shape = mask == kAbsent ? Dims() : dims(mask);
    if (!plain || shape.size() < 2 || shape.size() > 4) return false;
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    const auto facts = masked(mask, shape, 3);
    if (!facts || shape[0] != batch_) return false;
    for (const size_t i : {1, 2}) {
      if (!fits(node.inputs[i], rank(node.inputs[i]) - 2)) return false;
      const auto axes = axes_of(node.inputs[i]);
      if (axes && axes->axis != axes->rank - 2) return false;
    }
    if (graph_[mask].facts.dtype == DType::boolean) return facts->padded.is(0);
    return facts->padded.is(-HUGE_VAL) || facts->real.low - facts->padded.high >= kHidingGap;
  }

  static bool has_one_output(const Node& node) {
    return node.output(0) != kAbsent &&
           std::ranges::count(node.outputs, kAbsent) + 1 == std::ssize(node.outputs);
  }

  PaddingProof::Step classify(const Node& node) {
    if (node.def == nullptr || node.def->is(kRandom | kControl) || node.inputs.empty()) return {};
    if (node.op == "Attention") return classify_attention(node);
    if (std::ranges::any_of(node.inputs, replaced()) && ignores_padding(node))
      return {Role::reader, {}};
    if (scales_a_range(node)) return accept(node, Role::positionwise, {}, std::nullopt);
    const std::optional<PositionAxes> axes = entering_axes(node);
    if (!axes || node.output(0) == kAbsent) return {};
    const std::optional<int64_t> axis = leaving_axis(node, *axes);
    const auto operands = axis ? operands_of(node, *axes) : std::nullopt;
    return operands ? accept(node, Role::positionwise, *operands, axis) : PaddingProof::Step();
  }

  PaddingProof::Step classify_attention(const Node& node) {
    if (!hides_padding(node)) return {};
    const int64_t axis = rank(node.inputs[0]) - 2;
    const auto axes = fits(node.inputs[0], axis);
    if (axes && source_of(node.inputs[0]) == source_of(node.inputs[1])) {
      PaddingProof::Step step = accept(node, Role::attention, Operands(3, axes), axis);
      found_attention_ = found_attention_ || step.role == Role::attention;
      return step;
    }
    // Cross-attention. Its queries are another sequence's, and may face a row of padding alone.
    if (replaced()(node.inputs[0]) ||
        std::any_of(node.inputs.begin() + 3, node.inputs.end(), replaced())) {
      return {};
    }
    proof_.needs_empty_rows = true;
    return {Role::reader, {}};
  }

  /// Notes the node's outputs as packed, if its operands allow that. `axis` is their length's.
  PaddingProof::Step accept(const Node& node, Role role, Operands operands,
                            std::optional<int64_t> axis) {
    const bool quantizes = node.op == "DynamicQuantizeLinear";
    Packed result{std::nullopt, role == Role::attention || quantizes, INT32_MAX};
    operands.resize(node.inputs.size());
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == kAbsent) operands[i].reset();
      if (input == kAbsent) continue;
      const auto own = axes_of(input);
      if (replaced()(input) && !own) operands[i].reset();
      if (replaced()(input) && own != operands[i]) return {};
      if (operands[i] && (rank(input) < 0 || rank(input) > operands[i]->rank)) return {};
      if (operands[i] && operands[i]->axis == 0 && rank(input) == operands[i]->rank &&
          dims(input)[0] != 1 && dims(input)[0] != batch_ * length_) {
        return {};
      }
      result.replaces = result.replaces || replaced()(input);
      // Tables of positions may serve several sequences, so they tell none apart.
      if (operands[i] && (own || i == leading_input(node)))
        result.source = std::min(result.source, source_of(input));
    }
    std::vector<std::pair<ValueId, Packed>> outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kAbsent) continue;
      const bool has_positions = axis && (!quantizes || i == 0);
      result.axes = has_positions ? fits(node.outputs[i], *axis) : std::nullopt;
      if (has_positions && !result.axes) return {};
      outputs.emplace_back(node.outputs[i], result);
    }
    proof_.packed.insert(outputs.begin(), outputs.end());
    proof_.quantizes = proof_.quantizes || quantizes;
    return {role, std::move(operands)};
  }

  bool is_lookup(const Node& node) const {
    return (node.op == "Gather" || node.op == "GatherBlockQuantized") &&
           graph_[node.inputs[0]].constant && node.get_int("axis") == 0 &&
           node.get_int("gather_axis") == 0;
  }

  static bool is_linear(const Node& node) {
    return is_one_of(node.op, {"Gemm", "MatMul", "MatMulInteger", "MatMulNBits", "QLinearMatMul"});
  }

  /// The input whose positions a node that is not elementwise passes on.
  size_t leading_input(const Node& node) const {
    if (!node.def->is(kElementwise) && node.op != "Concat") return is_lookup(node) ? 1 : 0;
    const auto packed = [&](ValueId value) { return axes_of(value).has_value(); };
    return std::ranges::find_if(node.inputs, packed) - node.inputs.begin();
  }

  /// Packing starts at lookups and linear layers, and spreads from there.
  std::optional<PositionAxes> entering_axes(const Node& node) const {
    const ValueId input = node.input(leading_input(node));
    if (input == kAbsent || axes_of(input)) return axes_of(input);
    if (graph_[input].constant || (!is_lookup(node) && !is_linear(node))) return std::nullopt;
    const auto apart = rank(input) > 2 || is_lookup(node) ? fits(input, 1) : std::nullopt;
    return apart ? apart : fits(input, 0);
  }

  /// The length's axis in the outputs.
  std::optional<int64_t> leaving_axis(const Node& node, const PositionAxes& axes) const {
    if (node.op == "Transpose") {
      const auto perm = node.get_ints("perm");
      if (perm.empty() || perm[0] != 0) return std::nullopt;
      return std::ranges::find(perm, axes.axis) - perm.begin();
    }
    if (!node.def->is(kView)) return axes.axis;
    const Tie tie = tie_of(dims(node.inputs[0]), axes.axis);
    const ValueId output = node.outputs[0];
    for (int64_t axis = 0; axis < rank(output); ++axis) {
      if (fits(output, axis) && tie_of(dims(output), axis).same(tie)) return axis;
    }
    return std::nullopt;
  }

  /// Whether the node works along axes that all lie after the length's.
  bool stays_within_positions(const Node& node, const PositionAxes& axes) const {
    const auto inner = [&](int64_t axis) { return from_front(axis, axes.rank) > axes.axis; };
    const auto all_inner = [&](ValueId list) {
      const std::optional<Shape> listed = numbers(list);
      return listed && !listed->empty() && std::ranges::all_of(*listed, inner);
    };
    const auto single = [&](ValueId id) { return id == kAbsent || product(dims(id)) == 1; };
    if (node.op == "Slice") return all_inner(node.input(3));
    if (node.op.starts_with("Reduce")) return all_inner(node.input(1));
    if (node.op == "QuantizeLinear" || node.op == "DequantizeLinear") {
      return rank(node.inputs[1]) >= 0 && node.get_int("block_size") == 0 &&
             (single(node.inputs[1]) || inner(node.get_int("axis")));
    }
    if (is_linear(node)) {
      const bool coded = node.op == "QLinearMatMul";
      const bool ranges_fit = coded ? single(node.input(1)) && single(node.input(2))
                                    : node.op != "MatMulInteger" || single(node.input(2));
      return inner(-1) && node.get_int("transA") == 0 && ranges_fit &&
             (node.op == "MatMulNBits" || rank(node.inputs[coded ? 3 : 1]) == 2);
    }
    return is_one_of(node.op,
                     {"ArgMax", "ArgMin", "Concat", "Gather", "LayerNormalization", "LogSoftmax",
                      "LpNormalization", "RMSNormalization", "Softmax", "Split"}) &&
           inner(node.get_int("axis"));
  }

  /// Which inputs go with the positions; nothing unless the node takes each position alone.
  std::optional<Operands> operands_of(const Node& node, const PositionAxes& axes) const {
    if (node.def->is(kElementwise)) {
      if (rank(node.outputs[0]) != axes.rank) return std::nullopt;
      return Operands(node.inputs.size(), axes);
    }
    if (is_lookup(node)) return Operands{std::nullopt, axes};
    if (node.def->is(kView) || is_one_of(node.op, {"DynamicQuantizeLinear", "Transpose"}))
      return Operands{axes};
    if (node.op == "RotaryEmbedding") {
      if (axes.axis != axes.rank - 2) return std::nullopt;
      if (node.input(3) == kAbsent) return Operands{axes, PositionAxes{1, 3}, PositionAxes{1, 3}};
      return Operands{axes, std::nullopt, std::nullopt, PositionAxes{1, 2}};
    }
    if (!stays_within_positions(node, axes)) return std::nullopt;
    if (node.op == "Gemm") return Operands{axes, std::nullopt, axes};
    const bool broadcasts = node.op == "Concat" || node.op.ends_with("Normalization");
    return Operands(broadcasts ? node.inputs.size() : 1, axes);
  }

  /// Whether it multiplies the scale of a dynamic quantisation by that of the weights.
  bool scales_a_range(const Node& node) const {
    const auto is_range = [&](ValueId value) { return replaced()(value) && !axes_of(value); };
    return node.op == "Mul" && std::ranges::any_of(node.inputs, is_range) &&
           std::ranges::all_of(node.inputs, [&](ValueId value) {
             return is_range(value) || (graph_[value].constant && rank(value) <= 1);
           });
  }

  /// Whether the node masks its one packed input, reads only its shape, or picks fixed positions.
  bool ignores_padding(const Node& node) {
    if (std::ranges::count_if(node.inputs, replaced()) != 1 || !has_one_output(node)) return false;
    const auto slot = std::ranges::find_if(node.inputs, replaced()) - node.inputs.begin();
    const std::optional<PositionAxes> axes = axes_of(node.inputs[slot]);
    if (!axes) return false;
    if (node.def->input(slot).metadata_only) return true;
    const Dims shape = dims(node.inputs[slot]);
    const auto padded_is = [&](size_t input, const Dims& as, int64_t axis, double number) {
      const auto facts = masked(node.inputs[input], as, axis);
      return facts && facts->padded.is(number);
    };
    if (node.op == "Gather") {
      const std::optional<Shape> picked = numbers(node.inputs[1]);
      if (!picked || axes->axis == 0 || from_front(node.get_int("axis"), axes->rank) != axes->axis)
        return false;
      for (const int64_t position : *picked) {
        if (std::ranges::count(proof_.picked, position) == 0) proof_.picked.push_back(position);
      }
      return proof_.needs_empty_rows = true;
    }
    if (node.op == "MatMul") {
      const Dims weights = dims(node.inputs[0]);
      return slot == 1 && *axes == PositionAxes{1, 3} && weights.size() == 3 &&
             weights[0] == batch_ && padded_is(0, weights, 2, 0);
    }
    if (dims(node.outputs[0]) != shape) return false;
    if (node.op == "Mul") return padded_is(1 - slot, shape, axes->axis, 0);
    return node.op == "Where" && slot > 0 && padded_is(0, shape, axes->axis, slot == 1 ? 0 : 1);
  }

  const Graph& graph_;
  MaskFlow flow_;
  Dim batch_;
  Dim length_;
  PaddingProof proof_;
  bool found_attention_ = false;
};

}  // namespace

PaddingProof prove_padding_unread(const Graph& graph) {
  PaddingProof best;
  best.objection = "it has no input of [batch, length] that could be a mask";
  for (const ValueId input : graph.inputs) {
    const Facts& facts = graph[input].facts;
    if (facts.rank() != 2 || facts.sequence || facts.optional || (*facts.shape)[1] == 1 ||
        !contains(kFloats | kIntegers | bit(DType::boolean), facts.dtype)) {
      continue;
    }
    // A graph may compare its tokens with 0, and then any other token is real.
    for (const double highest : {kMostToken, 1.0}) {
      if (facts.dtype == DType::boolean && highest > 1) continue;
      Prover prover(graph, input, {1, highest});
      best = prover.prove();
      if (prover.found_attention()) return best;
    }
  }
  return best;
}

}  // namespace bp
