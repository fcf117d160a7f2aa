#include "conv/match.hpp"

#include <cmath>

#include "matmul/layer.hpp"

namespace backplane::cpu {
namespace {

constexpr bp::DTypes kBytes = {DType::u8, DType::i8};

Coded coded_input(bp::Node node, size_t first = 0) {
  return {node.input(first), node.input(first + 1), node.input(first + 2)};
}

/// Left out, or a constant with one element or one for each output channel.
bool fits_channels(bp::Value value, int64_t channels) {
  return !value || (is_fixed(value) && (value.size() == 1 || value.dim(0) == channels));
}

/// Takes the DequantizeLinear that makes the value for this layer alone.
bool take_dequantizer(const Matcher& matcher, Coded& coded, Chain& chain) {
  const int32_t maker = matcher.producer(coded.value);
  if (!is_plain_quantizer(matcher, maker, "DequantizeLinear") || matcher.node(maker).foldable() ||
      matcher.sole_reader(coded.value) < 0) {
    return false;
  }
  coded = coded_input(matcher.node(maker));
  chain.nodes.push_back(maker);
  return true;
}

/// Makes the layer an integer one, if both its operands are dequantised from bytes.
void take_dequantizers(const Matcher& matcher, Convolution& layer) {
  // Deeper sums of 8-bit products could overflow 32 bits, where floats would not.
  constexpr size_t kDeepest = size_t{1} << 15;
  const int32_t maker = matcher.producer(layer.weights.value);
  if (!matcher.is(maker, "DequantizeLinear") || !matcher.node(maker).foldable()) return;
  const bp::Node node = matcher.node(maker);
  const Coded weights = coded_input(node);
  const bool by_channel = from_front(node.get_int("axis"), weights.value.rank()) == 0;
  if (!is_fixed(weights.value) || !kBytes.contains(weights.value.dtype()) ||
      weights.scale.dtype() != DType::f32 || node.get_int("block_size") != 0 ||
      !(by_channel || is_single(weights.scale)) ||
      elements_in(weights.value, 1, weights.value.rank()) > kDeepest ||
      !take_dequantizer(matcher, layer.x, layer.chain)) {
    return;
  }
  layer.weights = weights;
  layer.chain.nodes.push_back(maker);
}

/// Reads the operands, and says whether they can be packed.
void match_operands(const Matcher& matcher, Convolution& layer) {
  const bp::Node node = matcher.node(layer.node);
  layer.x = {node.input(0), {}, {}};
  layer.weights = {node.input(1), {}, {}};
  layer.bias = node.input(2);
  if (node.op() == "QLinearConv") {
    layer.x = coded_input(node);
    layer.weights = coded_input(node, 3);
    layer.y = {node.output(0), node.input(6), node.input(7)};
    layer.bias = node.input(8);
  } else if (node.op() == "ConvInteger") {
    layer.x.zero_point = std::exchange(layer.bias, {});
    layer.weights.zero_point = node.input(3);
  }
  const bp::Value weights = layer.weights.value;
  layer.transposed = node.op() == "ConvTranspose";
  if (!is_fixed(weights) || weights.size() == 0) return;
  const int64_t channels =
      layer.transposed ? weights.dim(1) * node.get_int("group") : weights.dim(0);
  layer.depthwise = is_depthwise(node, weights);
  layer.packs = fits_channels(layer.bias, channels) && fits_channels(layer.x.scale, 1) &&
                fits_channels(layer.weights.scale, channels) &&
                fits_channels(layer.weights.zero_point, channels) &&
                fits_channels(layer.y.scale, 1) && fits_channels(layer.y.zero_point, 1) &&
                (!layer.x.zero_point || is_single(layer.x.zero_point));
  if (!layer.packs || layer.integer()) return;
  if (!layer.transposed) take_dequantizers(matcher, layer);
  layer.weights.value = before_cast(matcher, layer.weights.value, layer.chain.nodes);
  layer.bias = before_cast(matcher, layer.bias, layer.chain.nodes);
}

/// Sums of bf16 products are f32, so a Cast between the two only decides how they are stored.
void take_casts(const Matcher& matcher, Convolution& layer) {
  constexpr bp::DTypes kComputed = {DType::f32, DType::bf16};
  if (!layer.packs || layer.x.value.dtype() != DType::bf16) return;
  for (auto cast = matcher.step(layer.chain, "Cast");
       cast && kComputed.contains(cast->chain.end.dtype());
       cast = matcher.step(layer.chain, "Cast")) {
    layer.chain = cast->chain;
  }
}

bool take_residual(const Matcher& matcher, Convolution& layer) {
  const auto add = matcher.step(layer.chain, "Add");
  if (!add || layer.depthwise || layer.transposed) return false;
  const bp::Value own = add->node.input(add->slot);
  const bp::Value other = add->other();
  if (other == own || own.rank() < 0 || other.rank() < 0 ||
      own.shape().to_vector() != other.shape().to_vector()) {
    return false;
  }
  layer.residual = {other, {}, {}};
  layer.chain = add->chain;
  return true;
}

/// Takes an optional clip and the QuantizeLinear after it, or else nothing.
bool take_quantizer(const Matcher& matcher, Convolution& layer) {
  Chain chain = layer.chain;
  const Activation activation = take_activation(matcher, chain);
  const auto step = matcher.step(chain, "QuantizeLinear");
  if (activation.kind > Activation::Kind::clip || !step || step->slot != 0 ||
      !is_plain_quantizer(matcher, step->chain.nodes.back(), "QuantizeLinear")) {
    return false;
  }
  layer.activation = activation;
  layer.chain = step->chain;
  layer.y = {step->chain.end, step->node.input(1), step->node.input(2)};
  return true;
}

/// After a layer that ends in codes: DequantizeLinear, Add of other codes, and QuantizeLinear.
void take_quantized_sum(const Matcher& matcher, Convolution& layer) {
  const auto step = matcher.step(layer.chain, "DequantizeLinear");
  if (!step || step->slot != 0 ||
      !is_plain_quantizer(matcher, step->chain.nodes.back(), "DequantizeLinear") ||
      !same_quantization(matcher, layer.y, coded_input(step->node))) {
    return;
  }
  Convolution longer = layer;
  longer.chain = step->chain;
  longer.inner = layer.y;
  longer.inner_clip = layer.activation;
  if (take_residual(matcher, longer) && take_dequantizer(matcher, longer.residual, longer.chain) &&
      take_quantizer(matcher, longer)) {
    layer = std::move(longer);
  }
}

}  // namespace

bool is_depthwise(bp::Node node, bp::Value weights) {
  // Sums of more integer products than this are not exact in f32.
  constexpr size_t kMostExactTaps = 256;
  const int64_t groups = node.get_int("group");
  return node.op() != "ConvTranspose" && groups > 1 && groups == weights.dim(0) &&
         weights.dim(1) == 1 && weights.rank() < 5 &&
         weights.size() / groups <= (bp::bits(weights.dtype()) == 8 ? kMostExactTaps : kLongestSum);
}

Window window_of(bp::Node node, bp::Value weights) {
  const Shape x = node.input(0).shape().to_vector();
  const Shape y = node.output(0).shape().to_vector();
  const Shape kernel(weights.shape().begin() + 2, weights.shape().end());
  if (node.op() != "ConvTranspose") return {node, x, y, kernel};
  Window window(node, y, x, kernel);
  const std::string_view mode = node.get_string("auto_pad");
  const bool derived = !node.get_ints("output_shape").empty() || mode.starts_with("SAME");
  const auto extra = node.get_ints("output_padding");
  for (size_t i = 0; i < kernel.size(); ++i) {
    Slide& axis = window.axes[Window::kMaxAxes - kernel.size() + i];
    const int64_t excess = ((axis.out - 1) * axis.stride) + axis.span() - axis.in;
    const int64_t total = std::max<int64_t>(0, excess + (extra.empty() ? 0 : extra[i]));
    if (derived) axis.before = mode == "SAME_UPPER" ? total / 2 : total - (total / 2);
    axis.after = excess - axis.before;
  }
  return window;
}

bool is_plain_quantizer(const Matcher& matcher, int32_t node, std::string_view op) {
  if (!matcher.is(node, op)) return false;
  const bp::Node found = matcher.node(node);
  const bool quantizes = op == "QuantizeLinear";
  const float scale = matcher.scalar(found.input(1)).value_or(0);
  return kBytes.contains((quantizes ? found.output(0) : found.input(0)).dtype()) &&
         (quantizes ? found.input(0) : found.output(0)).dtype() == DType::f32 && scale > 0 &&
         std::isnormal(scale) &&
         (!found.input(2) ||
          (is_single(found.input(2)) && matcher.call().constant(found.input(2)) != nullptr));
}

bool same_quantization(const Matcher& matcher, const Coded& a, const Coded& b) {
  const auto zero_of = [&](const Coded& coded) {
    return coded.zero_point ? *matcher.call().constant<uint8_t>(coded.zero_point) : 0;
  };
  return a.value.dtype() == b.value.dtype() && matcher.scalar(a.scale) == matcher.scalar(b.scale) &&
         zero_of(a) == zero_of(b);
}

std::optional<Convolution> match_convolution(const Matcher& matcher, int32_t node) {
  const bool floats = matcher.is(node, "Conv") || matcher.is(node, "ConvTranspose");
  if (!floats && !matcher.is(node, "ConvInteger") && !matcher.is(node, "QLinearConv")) return {};
  Convolution layer;
  layer.node = node;
  layer.chain = matcher.start(node);
  match_operands(matcher, layer);
  if (floats && layer.integer() && take_quantizer(matcher, layer)) {
    take_quantized_sum(matcher, layer);
  } else if (floats) {
    take_casts(matcher, layer);
    take_residual(matcher, layer);
    take_casts(matcher, layer);
    layer.activation = take_activation(matcher, layer.chain);
    take_casts(matcher, layer);
  }
  layer.y.value = layer.chain.end;
  return layer;
}

}  // namespace backplane::cpu
