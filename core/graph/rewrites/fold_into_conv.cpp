#include <algorithm>

#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// y = (x - mean) * scale + shift, by channel. Each part is a list, or absent.
struct Affine {
  ValueId mean = kAbsent;
  ValueId scale = kAbsent;
  ValueId shift = kAbsent;
};

/// The convolution that makes the value, if its weights may be changed.
const Node* foldable_conv(const Editor& editor, ValueId value) {
  const Node* conv = editor.producer(value);
  if (conv == nullptr || editor.readers(value) > 1 || conv->channels_last) return nullptr;
  if (conv->op != "Conv" && (conv->op != "ConvTranspose" || conv->get_int("group", 1) != 1)) {
    return nullptr;
  }
  const Graph& graph = editor.graph();
  const ValueId weights = conv->inputs[1];
  const bool fixed = graph[weights].constant && graph[weights].facts.fixed_shape() &&
                     (conv->input(2) == kAbsent || graph[conv->input(2)].constant);
  // Quantised weights are worth more to a plugin as they are.
  return fixed && !editor.producer(weights, "DequantizeLinear") ? conv : nullptr;
}

DType working_dtype(const Editor& editor, const Node& conv) {
  return editor.dtype(conv.inputs[1]) == DType::f64 ? DType::f64 : DType::f32;
}

int64_t channel_count(const Editor& editor, const Node& conv) {
  return editor.dims(conv.inputs[1])[conv.op == "Conv" ? 0 : 1].value();
}

bool fold(Editor& editor, const Node& conv, const Affine& affine) {
  const DType stored = editor.dtype(conv.inputs[1]);
  const DType wide = working_dtype(editor, conv);
  ValueId weights = conv.inputs[1];
  ValueId bias = conv.input(2) == kAbsent
                     ? editor.filled(editor.list({channel_count(editor, conv)}), wide, 0)
                     : editor.cast(conv.inputs[2], wide);
  if (affine.mean != kAbsent) bias = editor.op("Sub", {bias, affine.mean});
  if (affine.scale != kAbsent) {
    Shape along_channels(editor.rank(weights), 1);
    along_channels[conv.op == "Conv" ? 0 : 1] = -1;
    const ValueId scale = editor.op("Reshape", {affine.scale, editor.list(along_channels)});
    weights = editor.cast(editor.op("Mul", {editor.cast(weights, wide), scale}), stored);
    bias = editor.op("Mul", {bias, affine.scale});
  }
  if (affine.shift != kAbsent) bias = editor.op("Add", {bias, affine.shift});
  const ValueId result = editor.copy(conv, {conv.inputs[0], weights, editor.cast(bias, stored)})[0];
  return editor.replace(result, result);
}

bool fold_batch_norm(Editor& editor, const Node& node) {
  const Node* conv = foldable_conv(editor, node.inputs[0]);
  if (conv == nullptr || node.get_int("training_mode") != 0) return false;
  const DType wide = working_dtype(editor, *conv);
  ValueIds parts;  // scale, shift, mean, variance
  for (const ValueId input : std::span(node.inputs).subspan(1)) {
    if (!editor.graph()[input].constant) return false;
    parts.push_back(editor.cast(input, wide));
  }
  const ValueId epsilon = editor.scalar(wide, node.get_float("epsilon"));
  const ValueId deviation = editor.op("Sqrt", {editor.op("Add", {parts[3], epsilon})});
  return fold(editor, *conv, {parts[2], editor.op("Div", {parts[0], deviation}), parts[1]});
}

/// A constant that varies by channel at most, as a list; else kAbsent.
ValueId by_channel(Editor& editor, const Node& conv, ValueId value) {
  const auto shape = editor.graph()[value].facts.fixed_shape();
  const int64_t missing = editor.rank(conv.inputs[1]) - editor.rank(value);
  if (!editor.graph()[value].constant || !shape || missing < 0) return kAbsent;
  for (int64_t i = 0; i < std::ssize(*shape); ++i) {
    const bool is_channels = i + missing == 1 && (*shape)[i] == channel_count(editor, conv);
    if ((*shape)[i] != 1 && !is_channels) return kAbsent;
  }
  return editor.op("Reshape", {editor.cast(value, working_dtype(editor, conv)), editor.list({-1})});
}

bool fold_arithmetic(Editor& editor, const Node& node) {
  for (size_t side = 0; side < (node.op == "Sub" ? 1U : 2U); ++side) {
    const Node* conv = foldable_conv(editor, node.inputs[side]);
    const ValueId list = conv ? by_channel(editor, *conv, node.inputs[1 - side]) : kAbsent;
    if (list == kAbsent) continue;
    Affine affine;
    (node.op == "Sub" ? affine.mean : node.op == "Mul" ? affine.scale : affine.shift) = list;
    return fold(editor, *conv, affine);
  }
  return false;
}

bool fold_pad(Editor& editor, const Node& conv) {
  const Node* pad = editor.producer(conv.inputs[0], "Pad");
  const int64_t rank = editor.rank(conv.inputs[0]);
  if (pad == nullptr || rank < 3 || pad->get_string("mode") != "constant") return false;
  if (pad->input(2) != kAbsent && editor.number(pad->input(2)) != 0) return false;
  if (conv.channels_last || !is_one_of(conv.get_string("auto_pad"), {"NOTSET", "VALID"})) {
    return false;
  }
  const auto amounts = editor.numbers(pad->inputs[1]);
  const auto axes = pad->input(3) == kAbsent ? axis_range(0, rank) : editor.numbers(pad->input(3));
  if (!amounts || !axes) return false;

  const int64_t spatial = rank - 2;
  Shape pads(2 * spatial);
  if (conv.get_string("auto_pad") == "NOTSET") std::ranges::copy(conv.get_ints("pads"), &pads[0]);
  for (size_t i = 0; i < amounts->size(); ++i) {
    const int64_t amount = (*amounts)[i];
    const int64_t axis = from_front((*axes)[i % axes->size()], rank) - 2;
    if (amount == 0) continue;
    if (amount < 0 || amount > INT32_MAX || axis < 0) return false;
    pads[axis + (i < axes->size() ? 0 : spatial)] += amount;
  }
  const ValueId result = editor.copy(conv, {pad->inputs[0], conv.inputs[1], conv.input(2)},
                                     {{"pads", pads}, {"auto_pad", "NOTSET"}})[0];
  return editor.replace(result, result);
}

}  // namespace

bool fold_into_conv(Editor& editor, const Node& node) {
  if (node.op == "Conv") return fold_pad(editor, node);
  if (node.op == "BatchNormalization") return fold_batch_norm(editor, node);
  return is_one_of(node.op, {"Add", "Sub", "Mul"}) && fold_arithmetic(editor, node);
}

}  // namespace bp
