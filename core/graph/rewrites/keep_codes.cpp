// Quantisers wrap even a Flatten in DequantizeLinear and QuantizeLinear, which a chip without
// floats cannot run. With one scale and zero point on both sides, the codes come back as they were.
#include "graph/rewrites/rules.hpp"

namespace bp {

bool keep_codes(Editor& editor, const Node& node) {
  // Any 8-bit code times such a scale is a normal f32.
  constexpr double kLeastScale = 0x1p-100;
  if (node.op != "QuantizeLinear" || node.get_int("precision") > BP_F32) return false;
  const Node* view = editor.producer(node.inputs[0]);
  const Node* source =
      editor.producer(is_view(view) ? view->inputs[0] : node.inputs[0], "DequantizeLinear");
  if (source == nullptr || editor.graph()[node.inputs[0]].constant) return false;
  const DType dtype = editor.dtype(node.outputs[0]);
  const auto zero_point = [&](const Node& of) {
    return of.input(2) == kAbsent ? 0 : editor.number(of.inputs[2]);
  };
  const double scale = editor.number(node.inputs[1]).value_or(0);
  if ((dtype != DType::u8 && dtype != DType::i8) || editor.dtype(source->inputs[0]) != dtype ||
      editor.dtype(node.inputs[0]) != DType::f32 || editor.dtype(node.inputs[1]) != DType::f32 ||
      !(scale >= kLeastScale && scale <= 1 / kLeastScale) ||
      editor.number(source->inputs[1]) != scale || !zero_point(node) ||
      zero_point(node) != zero_point(*source)) {
    return false;
  }
  if (!is_view(view)) return editor.replace(source->inputs[0]);
  ValueIds inputs = view->inputs;
  inputs[0] = source->inputs[0];
  const ValueId codes = editor.copy(*view, inputs)[0];
  editor.hand_over(node.inputs[0], codes);
  return editor.replace(codes);
}

}  // namespace bp
