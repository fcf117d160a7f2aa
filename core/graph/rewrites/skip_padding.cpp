// The packed form of a tensor has the computed positions of all rows end to end, as one row of a
// batch of 1. It keeps its rank, so that a node runs on it with the same attributes.
#include "graph/rewrites/skip_padding.hpp"

#include <algorithm>

#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"
#include "graph/rewrites/appender.hpp"
#include "graph/rewrites/padding_proof.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

using Role = PaddingProof::Role;

class Packer : Appender {
 public:
  Packer(Graph& graph, const PaddingProof& proof, bool ragged_attention)
      : Appender(graph), proof_(proof), ragged_attention_(ragged_attention) {}

  void run() {
    const std::string stem = graph()[proof_.mask].name + "/padding";
    work_for(stem);
    index_positions();
    for (size_t n = 0; n < old_nodes().size(); ++n) visit(old_nodes()[n], proof_.steps[n]);
    work_for(stem);
    for (ValueId& output : graph().outputs) {
      if (is_replaced(output)) output = unpacked(output, real_slots_);
    }
  }

 private:
  bool is_replaced(ValueId value) const {
    const auto found = proof_.packed.find(value);
    return found != proof_.packed.end() && found->second.replaces;
  }

  ValueId in_each_row(ValueId flags) {
    return op("ReduceSum", {cast(flags, DType::i64), list({1})});
  }

  /// Besides the real positions, those that are picked are computed. So is all of a row in which
  /// no key is sure to outweigh the padded ones, if anything of that row is needed.
  ValueId computed_positions(ValueId numbers, ValueId real) {
    const auto bound = [&](const char* test, double number) {
      return op(test, {numbers, scalar(DType::f32, number)});
    };
    const ValueId sure = op(
        "And", {bound("GreaterOrEqual", proof_.real.low), bound("LessOrEqual", proof_.real.high)});
    ValueId whole = op("Equal", {in_each_row(sure), index(0)});
    if (!proof_.needs_empty_rows)
      whole = op("And", {whole, op("Greater", {in_each_row(real), index(0)})});
    ValueId computed = op("Or", {real, whole});
    const ValueId length = op("Squeeze", {extent(numbers, 1)});
    for (const int64_t picked : proof_.picked) {
      const ValueId position = plus(index(picked), picked < 0 ? length : kAbsent);
      computed = op("Or", {computed, op("Equal", {range(length), position})});
    }
    return cast(computed, DType::i64);
  }

  void index_positions() {
    const ValueId numbers = cast(proof_.mask, DType::f32);
    const ValueId real = op("Not", {op("Equal", {numbers, scalar(DType::f32, 0)})});
    const ValueId computed = computed_positions(numbers, real);
    const ValueId counts = op("ReduceSum", {computed, list({1})}, {{"keepdims", 0}});
    offsets_ = op("CumSum", {concatenate({list({0}), counts}), index(0)});
    const ValueId flat = op("Reshape", {computed, list({-1})});
    const ValueId ends = reshape_to(op("CumSum", {flat, index(0)}), {op("Shape", {numbers})});
    slots_ = op("Mul", {ends, computed});
    real_slots_ = op("Mul", {ends, cast(real, DType::i64)});
    // Of equal elements, TopK gives the earlier first.
    const ValueId total = slice(offsets_, 0, -1, INT64_MAX);
    indices_ = ops(2, "TopK", {cast(flat, DType::f32), total})[1];
    positions_ = op("Mod", {indices_, extent(numbers, 1)});
  }

  ValueId transposed(ValueId value, int64_t a, int64_t b) {
    if (a == b) return value;
    Shape perm = axis_range(0, rank(value));
    std::swap(perm[a], perm[b]);
    return op("Transpose", {value}, {{"perm", perm}});
  }

  /// The value as an operand of a packed node.
  ValueId packed(ValueId value, const PositionAxes& axes) {
    const auto own = proof_.packed.find(value);
    if (own != proof_.packed.end() && own->second.axes == axes) return twins_.at(value);
    const auto [found, is_new] = gathered_.try_emplace({value, axes.axis, axes.rank});
    if (is_new) found->second = gather(value, axes);
    return found->second;
  }

  ValueId gather(const ValueId original, const PositionAxes& axes) {
    Dims shape = dims(original);
    const int64_t missing = axes.rank - std::ssize(shape);
    shape.insert(shape.begin(), missing, 1);
    if (shape[0] == 1 && shape[axes.axis] == 1) return original;
    ValueId value = missing > 0 ? unsqueeze(original, axis_range(0, missing)) : original;
    if (axes.axis == 0) return op("Gather", {value, indices_});
    const Dims whole = dims(proof_.mask);
    const bool shared = shape[0] == 1;
    if (shape[axes.axis] != whole[1] || (!shared && shape[0] != whole[0])) {
      ValueIds extents(axes.rank, list({1}));
      if (!shared) extents[0] = extent(proof_.mask, 0);
      extents[axes.axis] = extent(proof_.mask, 1);
      value = op("Expand", {value, concatenate(extents)});
    }
    if (shared) return op("Gather", {value, positions_}, {{"axis", axes.axis}});
    Shape flat(axes.rank, 0);
    flat[0] = 1;
    flat[1] = -1;
    value = op("Reshape", {transposed(value, 1, axes.axis), list(flat)});
    return transposed(op("Gather", {value, indices_}, {{"axis", 1}}), 1, axes.axis);
  }

  /// The padded form of a packed value. Slot 0 is zeros, and slot i the packed position i - 1.
  ValueId unpacked(ValueId value, ValueId slots) {
    const auto [found, is_new] = unpacked_.try_emplace({value, slots});
    if (!is_new) return found->second;
    const int64_t axis = proof_.packed.at(value).axes.value_or(PositionAxes()).axis;
    ValueId rows = twins_.at(value);
    if (axis > 0) rows = op("Squeeze", {transposed(rows, 1, axis), list({0})});
    Shape one_row = {1};
    for (int i = 1; i < rank(rows); ++i) one_row.push_back(dims(rows)[i].value());
    rows = concatenate({filled(list(one_row), dtype(rows), 0), rows});
    if (axis == 0) return found->second = op("Gather", {rows, op("Reshape", {slots, list({-1})})});
    return found->second = transposed(op("Gather", {rows, slots}), 1, axis);
  }

  /// The shape of a view's packed form.
  ValueId packed_shape(ValueId value) {
    const int64_t axis = proof_.packed.at(value).axes.value_or(PositionAxes()).axis;
    Shape shape;
    for (const Dim& dim : dims(value)) shape.push_back(dim.value());
    shape[0] = 1;
    shape[axis] = -1;
    return list(shape);
  }

  ValueIds attend(const Node& node, const ValueIds& in) {
    enum : size_t { kMask = 3, kProductMask = 7 };
    Node ragged =
        make_node("RaggedAttention",
                  {in[0], in[1], in[2], offsets_, positions_, in[kMask], node.input(kProductMask)},
                  1, node.name);
    for (const auto& [key, value] : node.attributes) {
      if (is_one_of(key, {"kv_num_heads", "nan_if_hidden", "q_num_heads", "scale", "softcap",
                          "zero_if_nan"})) {
        ragged.attributes[key] = value;
      }
    }
    return add(std::move(ragged));
  }

  bool can_be_ragged(const Node& node) const {
    const ValueId kept = node.input(7);
    return ragged_attention_ && !node.has("softmax_precision") &&
           dtype(node.inputs[2]) == dtype(node.inputs[0]) &&
           contains(kFloats | bit(DType::boolean), dtype(node.inputs[3])) &&
           (kept == kAbsent || rank(kept) >= 2);
  }

  void keep_on_padded_form(Node node) {
    for (ValueId& input : node.inputs) {
      if (is_replaced(input)) input = unpacked(input, slots_);
    }
    keep(std::move(node));
  }

  void attend_on_padded_form(Node node, const PositionAxes& axes) {
    for (ValueId& input : std::span(node.inputs).first(3)) {
      const auto own = proof_.packed.find(input);
      if (own != proof_.packed.end()) input = unpacked(input, slots_);
    }
    const ValueId result = node.outputs[0];
    keep(std::move(node));
    twins_[result] = gather(result, axes);
  }

  /// The original stays for whoever reads it, and is dropped later if nobody does.
  void visit(const Node& node, const PaddingProof::Step& step) {
    work_for(node.name);
    if (step.role == Role::whole || step.role == Role::reader) return keep_on_padded_form(node);
    if (step.role == Role::attention && !can_be_ragged(node))
      return attend_on_padded_form(node, step.inputs[0].value_or(PositionAxes()));
    if (!is_replaced(node.output(0))) keep(node);
    ValueIds inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto& axes = step.inputs[i]) {
        inputs[i] = packed(inputs[i], *axes);
      } else if (is_replaced(inputs[i])) {
        inputs[i] = twins_.at(inputs[i]);
      }
    }
    work_for(node.name, node.origins);
    ValueIds outputs;
    if (step.role == Role::attention) {
      outputs = attend(node, inputs);
    } else if (node.def->is(kView)) {
      outputs = add(make_node("Reshape", {inputs[0], packed_shape(node.outputs[0])}, 1, node.name));
    } else {
      outputs = copy(node, inputs);
    }
    for (size_t i = 0; i < outputs.size(); ++i) twins_[node.outputs[i]] = outputs[i];
  }

  const PaddingProof& proof_;
  bool ragged_attention_;
  ValueId offsets_ = kAbsent;         ///< [batch + 1]: where each row starts in the packed form.
  ValueId indices_ = kAbsent;         ///< For each packed position, its index in the flat mask.
  ValueId positions_ = kAbsent;       ///< The same within its row.
  ValueId slots_ = kAbsent;           ///< [batch, length], for `unpacked`: every computed position.
  ValueId real_slots_ = kAbsent;      ///< The same with zeros wherever the mask is 0.
  std::map<ValueId, ValueId> twins_;  ///< The packed form of each value that has one.
  std::map<std::tuple<ValueId, int64_t, int64_t>, ValueId> gathered_;
  std::map<std::pair<ValueId, ValueId>, ValueId> unpacked_;
};

}  // namespace

std::string skip_padding(Graph& graph, bool ragged_attention) {
  const PaddingProof proof = prove_padding_unread(graph);
  if (!proof.objection.empty())
    return "padding=skip has no effect, and the model runs in full: " + proof.objection;
  Packer(graph, proof, ragged_attention).run();
  remove_dead_nodes(graph);
  return concat("padding=skip leaves out the positions where ", quote(graph[proof.mask].name),
                " is 0", proof.quantizes ? ", also from the ranges of dynamic quantisation" : "",
                ragged_attention ? "" : ", but for attention, which has no ragged kernel here");
}

}  // namespace bp
