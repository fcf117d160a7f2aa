#include <algorithm>

#include "graph/inference.hpp"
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

size_t channel_axis(const Node& conv) { return conv.op == "Conv" ? 0 : 1; }

int64_t channel_count(const Editor& editor, const Node& conv) {
  return editor.dims(conv.inputs[1])[channel_axis(conv)].value();
}

/// Weights as another value times a factor for each output channel.
struct Scaled {
  ValueId source;
  std::vector<double> factors;  ///< Without their signs.
};

/// Looks behind the casts and products of this fold and of earlier ones. Nothing if a factor is
/// unknown or not finite.
std::optional<Scaled> as_scaled(const Editor& editor, const Node& conv, ValueId weights) {
  Scaled scaled{weights, std::vector<double>(channel_count(editor, conv), 1)};
  for (int step = 0; step < kMaxLookBack; ++step) {
    const Node* node = editor.producer(scaled.source);
    if (node == nullptr || !is_one_of(node->op, {"Cast", "Mul"}) ||
        !editor.same_shape(node->inputs[0], weights)) {
      return scaled;
    }
    if (node->op == "Mul") {
      const Dims dims = editor.dims(node->inputs[1]);
      if (std::ssize(dims) != editor.rank(weights) || product(dims) != dims[channel_axis(conv)]) {
        return scaled;
      }
      const auto list = editor.constants().elements(node->inputs[1]);
      if (!list) return std::nullopt;
      for (size_t c = 0; c < scaled.factors.size(); ++c) {
        scaled.factors[c] *= std::abs((*list)[c % list->size()]);
        if (!std::isfinite(scaled.factors[c])) return std::nullopt;
      }
    }
    scaled.source = node->inputs[0];
  }
  return std::nullopt;
}

/// Whether the new weights neither overflow nor lose their digits to underflow.
bool weights_fit(const Editor& editor, const Node& conv, ValueId weights, ValueId bias) {
  // Outside f16, no factor in this range takes a weight from 1e-28 to 1e36 out of range.
  constexpr double kLeastPlain = 0x1p-32;
  constexpr double kMostPlain = 0x1p8;
  // If a channel's largest weight is this far from underflow, what the others lose is noise.
  constexpr double kHeadroom = 16;
  const std::optional<Scaled> scaled = as_scaled(editor, conv, weights);
  if (!scaled) return false;
  const DType dtype = editor.dtype(weights);
  const bool plain = dtype != DType::f16 && std::ranges::all_of(scaled->factors, [](double f) {
                       return f == 0 || (f >= kLeastPlain && f <= kMostPlain);
                     });
  const ConstantPtr data = editor.graph()[scaled->source].data;
  if (!data || !contains(kFloats, data->dtype)) return plain;
  if (plain && element_count(data->shape) > kQuickToRead) return true;

  const std::vector<Magnitudes> ranges = scan_magnitudes(*data, channel_axis(conv));
  const std::vector<double> biases = *editor.constants().elements(bias);
  for (size_t c = 0; c < ranges.size(); ++c) {
    const double factor = scaled->factors[c];
    const double largest = ranges[c].largest * factor;
    if (!std::isfinite(rounded(dtype, largest))) return false;
    // Trained networks have dead channels, whose f32 weights are lost beside their bias anyway.
    if (factor == 0 || (dtype != DType::f16 && biases[c] != 0)) continue;
    const double normal = smallest_normal(dtype);
    if (ranges[c].smallest * factor < normal && largest < kHeadroom * normal) return false;
  }
  return true;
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
    along_channels[channel_axis(conv)] = -1;
    const ValueId scale = editor.op("Reshape", {affine.scale, editor.list(along_channels)});
    weights = editor.cast(editor.op("Mul", {editor.cast(weights, wide), scale}), stored);
    bias = editor.op("Mul", {bias, affine.scale});
  }
  if (affine.shift != kAbsent) bias = editor.op("Add", {bias, affine.shift});
  bias = editor.cast(bias, stored);
  if (!editor.constants().is_finite(bias)) return false;
  if (affine.scale != kAbsent && !weights_fit(editor, conv, weights, bias)) return false;
  const ValueId result = editor.copy(conv, {conv.inputs[0], weights, bias})[0];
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
    // A product with 0 keeps the sum's sign, and is NaN if the sum overflowed.
    const auto numbers = editor.constants().elements(list);
    if (!numbers || (node.op == "Mul" && std::ranges::count(*numbers, 0) > 0)) continue;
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
  // Kernels skip their own padding, where the file's zeros times an infinity would be NaN.
  const ValueId weights = conv.inputs[1];
  const ConstantReader constants = editor.constants();
  if (!editor.graph()[weights].constant) return false;
  if (constants.elements(weights) && !constants.is_finite(weights)) return false;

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
