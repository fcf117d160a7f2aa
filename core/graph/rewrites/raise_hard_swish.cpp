// x * Clip(x + 3, 0, 6) / 6, and x * HardSigmoid(x) with HardSwish's own slope.
#include <cmath>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// As near as an f32 written with seven digits comes.
bool is_a_sixth(double number) { return std::abs(6 * number - 1) < 1e-6; }

bool is_gate(const Editor& editor, ValueId gate, double factor, ValueId x) {
  if (const Node* sigmoid = editor.producer(gate, "HardSigmoid")) {
    return factor == 1 && sigmoid->inputs[0] == x && is_a_sixth(sigmoid->get_float("alpha")) &&
           sigmoid->get_float("beta") == 0.5F;
  }
  if (const auto part = scaled(editor, editor.producer(gate))) {
    gate = part->value;
    factor *= part->number;
  }
  const Node* clip = editor.producer(gate, "Clip");
  if (clip == nullptr || !is_a_sixth(factor)) return false;
  const auto sum = with_number(editor, editor.producer(clip->inputs[0]), "Add");
  return sum && sum->value == x && sum->number == 3 && editor.number(clip->input(1)) == 0 &&
         editor.number(clip->input(2)) == 6;
}

}  // namespace

bool raise_hard_swish(Editor& editor, const Node& node) {
  const auto outer = scaled(editor, &node);
  const Node* product = outer ? editor.producer(outer->value) : &node;
  if (product == nullptr || product->op != "Mul") return false;
  for (size_t side = 0; side < 2; ++side) {
    const ValueId x = product->inputs[side];
    if (!is_gate(editor, product->inputs[1 - side], outer ? outer->number : 1, x)) continue;
    if (editor.dtype(x) == DType::f64 || !editor.same_shape(x, node.outputs[0])) continue;
    const ValueId result = editor.op("HardSwish", {x});
    return editor.replace(result, result);
  }
  return false;
}

}  // namespace bp
