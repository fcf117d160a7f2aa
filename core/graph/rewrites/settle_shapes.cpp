#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// A simpler source of an evaluated value; kAbsent if there is none.
ValueId settled(Editor& editor, ValueId value) {
  if (value == kAbsent || !editor.graph()[value].facts.evaluated()) return kAbsent;
  const Facts facts = editor.graph()[value].facts;
  const auto shape = facts.fixed_shape();
  if (!shape || facts.sequence || facts.optional) return kAbsent;
  if (facts.reals) return editor.constant(constant_from_reals(facts.dtype, *shape, *facts.reals));
  if (const auto elements = editor.numbers(value)) {
    return editor.constant(constant_from_ints(facts.dtype, *shape, *elements));
  }
  return facts.dtype == DType::i64 && shape->size() == 1 ? editor.shape(*facts.ints) : kAbsent;
}

/// Adds up a Concat's extent before the node, so that nobody has to read it from the node's output.
void offer_sum(Editor& editor, const Node& node) {
  if (node.op != "Concat" || node.inputs.size() != 2) return;
  const Dims first = editor.dims(node.inputs[0]);
  const Dims second = editor.dims(node.inputs[1]);
  if (first.empty() || second.empty()) return;
  const int64_t axis = from_front(node.get_int("axis"), std::ssize(first));
  if ((first[axis] + second[axis]).is_constant()) return;
  const ValueId a = editor.shape({first[axis]});
  const ValueId b = editor.shape({second[axis]});
  if (a != kAbsent && b != kAbsent) editor.op("Add", {a, b});
}

}  // namespace

bool settle_shapes(Editor& editor, const Node& node) {
  offer_sum(editor, node);
  ValueIds outputs;
  for (const ValueId output : node.outputs) {
    outputs.push_back(settled(editor, output));
    if (outputs.back() == kAbsent) return false;
  }
  return editor.replace(outputs);
}

}  // namespace bp
