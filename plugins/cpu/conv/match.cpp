#include "conv/match.hpp"

namespace backplane::cpu {
namespace {

/// Left out, or a constant with one element or one for each output channel.
bool fits_channels(bp::Value value, int64_t channels) {
  return !value || (is_fixed(value) && (value.size() == 1 || value.dim(0) == channels));
}

/// Makes the layer an integer one, if both its operands are dequantised from bytes.
void take_dequantizers(const Matcher& matcher, Convolution& layer) {
  // Deeper sums of 8-bit products could overflow 32 bits, where floats would not.
  constexpr size_t kDeepest = size_t{1} << 15;
  std::vector<int32_t> nodes = layer.chain.nodes;
  const auto weights = take_weights(matcher, layer.weights.value, 0, nodes);
  const auto x = take_dequantize(matcher, layer.x.value, nodes);
  if (!weights || !x || elements_in(weights->value, 1) > kDeepest) return;
  layer.x = *x;
  layer.weights = *weights;
  layer.chain.nodes = std::move(nodes);
}

/// Reads the operands, and says whether they can be packed.
void match_operands(const Matcher& matcher, Convolution& layer) {
  const bp::Node node = matcher.node(layer.node);
  layer.x = {node.input(0), {}, {}};
  layer.weights = {node.input(1), {}, {}};
  layer.bias = node.input(2);
  if (node.op() == "QLinearConv") {
    layer.x = quantized_input(node);
    layer.weights = quantized_input(node, 3);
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
  layer.weights.value = matcher.before_cast(layer.weights.value, layer.chain.nodes);
  layer.bias = matcher.before_cast(layer.bias, layer.chain.nodes);
}

void take_casts(const Matcher& matcher, Convolution& layer) {
  if (layer.packs && layer.x.value.dtype() == DType::bf16) take_float_casts(matcher, layer.chain);
}

bool take_residual(const Matcher& matcher, Convolution& layer) {
  const auto add = matcher.residual(layer.chain);
  if (!add || layer.depthwise || layer.transposed) return false;
  layer.residual = {add->other(), {}, {}};
  layer.chain = add->chain;
  return true;
}

/// Takes an optional clip and the QuantizeLinear after it, or else nothing.
bool take_quantizer(const Matcher& matcher, Convolution& layer) {
  Chain chain = layer.chain;
  const Activation activation = take_activation(matcher, chain);
  const auto y = take_quantize(matcher, chain);
  if (!y || activation.kind > Activation::Kind::clip) return false;
  layer.activation = activation;
  layer.chain = chain;
  layer.y = *y;
  return true;
}

/// After a layer that ends in codes: DequantizeLinear, Add of other codes, and QuantizeLinear.
void take_quantized_sum(const Matcher& matcher, Convolution& layer) {
  const auto step = matcher.step(layer.chain, "DequantizeLinear");
  if (!step || step->slot != 0 ||
      per_tensor(matcher, layer.y) != per_tensor(matcher, quantized_input(step->node))) {
    return;
  }
  Convolution longer = layer;
  longer.chain = step->chain;
  longer.inner = layer.y;
  longer.inner_clip = layer.activation;
  if (!take_residual(matcher, longer)) return;
  const auto residual = take_dequantize(matcher, longer.residual.value, longer.chain.nodes);
  if (!residual || !take_quantizer(matcher, longer)) return;
  layer = std::move(longer);
  layer.residual = *residual;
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
