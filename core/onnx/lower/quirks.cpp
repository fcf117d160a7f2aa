// What exporters write although ONNX does not allow it, read as ONNX Runtime reads it.
#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// PyTorch leaves out the last axis of a real signal.
void mend_signal(Lowerer& b, Node& node) {
  require_inputs(node, {0});
  if (b.rank(node.inputs[0]) == 2) node.inputs[0] = b.unsqueeze(node.inputs[0], {2});
}

/// The largest integer stands for "to the end" also in a slice that runs backwards, where it would
/// otherwise select nothing.
void mend_slice_ends(Lowerer& b, Node& node) {
  if (node.input(2) == kAbsent || node.input(4) == kAbsent) return;
  const Value& ends = b.graph()[node.inputs[2]];
  const Value& steps = b.graph()[node.inputs[4]];
  if (!ends.data || !steps.data || !ends.facts.ints || !steps.facts.ints) return;
  if (ends.data->shape != steps.data->shape) return;
  Shape mended;
  bool changed = false;
  for (size_t i = 0; i < ends.facts.ints->size(); ++i) {
    const int64_t end = (*ends.facts.ints)[i].value();
    const bool open = (*steps.facts.ints)[i].value() < 0 && (end == INT32_MAX || end == INT64_MAX);
    mended.push_back(open ? -end - 1 : end);
    changed = changed || open;
  }
  if (!changed) return;
  node.inputs[2] = b.constant(constant_from_ints(ends.data->dtype, ends.data->shape, mended));
}

std::string* text_of(Node& node, const char* attribute) {
  const auto found = node.attributes.find(attribute);
  if (found == node.attributes.end()) return nullptr;
  auto* texts = std::get_if<std::vector<std::string>>(&found->second);
  return texts != nullptr && texts->size() == 1 ? texts->data() : nullptr;
}

/// An equation may have spaces even inside its arrow, and RoiAlign's mode may be in capitals.
void mend_spelling(Node& node) {
  if (std::string* equation = node.op == "Einsum" ? text_of(node, "equation") : nullptr) {
    std::erase(*equation, ' ');
  }
  if (std::string* mode = node.op == "RoiAlign" ? text_of(node, "mode") : nullptr) {
    for (char& c : *mode) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
}

}  // namespace

void mend_quirks(Lowerer& b, Node& node) {
  if (node.get_string("auto_pad", "NOTSET").empty()) node.attributes.erase("auto_pad");
  mend_spelling(node);
  if (node.op == "STFT") mend_signal(b, node);
  if (node.op == "Slice") mend_slice_ends(b, node);
}

ValueIds lower_affine(Lowerer& b, Node& node) {
  const ValueId x = node.input(0);
  const ValueId scaled = b.op("Mul", {x, b.scalar_like(node.get_float("alpha", 1), x)});
  return {b.plus(scaled, b.scalar_like(node.get_float("beta"), x))};
}

ValueIds lower_image_scaler(Lowerer& b, Node& node) {
  const ValueId x = node.input(0);
  const ValueId scaled = b.op("Mul", {x, b.scalar_like(node.get_float("scale", 1), x)});
  const auto bias = node.get_floats("bias");
  if (bias.empty()) return {scaled};
  const ValueId by_channel =
      b.constant(constant_from_bytes(DType::f32, {std::ssize(bias), 1, 1}, bias.data()));
  return {b.plus(scaled, b.op("CastLike", {by_channel, x}))};
}

}  // namespace bp::onnx
