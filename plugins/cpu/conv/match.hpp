// A convolution, and the nodes around it that can be fused.
#pragma once

#include "base/activation.hpp"
#include "base/window.hpp"

namespace backplane::cpu {

/// A loop that keeps one running f32 sum is given at most this many terms, lest it drift.
constexpr size_t kLongestSum = 8192;

/// y = activation(inner(convolve(x, weights) + bias) + residual). `inner` clips and then rounds to
/// codes, as a QuantizeLinear and DequantizeLinear before the sum do.
struct Convolution {
  int32_t node = -1;
  Chain chain;  ///< All the nodes, and the result.
  /// Whether the weights and all that goes with them are constants, which are packed only once.
  bool packs = false;
  bool depthwise = false;
  bool transposed = false;

  Quantized x;
  Quantized weights;
  bp::Value bias;  ///< If it is i32, it is in the units of the integer product.
  Activation inner_clip;
  Quantized inner;
  Quantized residual;
  Activation activation;
  Quantized y;

  bool integer() const { return bp::bits(weights.value.dtype()) == 8; }
};

/// The layer around a free Conv, ConvTranspose, ConvInteger or QLinearConv.
std::optional<Convolution> match_convolution(const Matcher& matcher, int32_t node);

/// Whether each channel has its own window, of a kind that Depthwise takes.
bool is_depthwise(bp::Node node, bp::Value weights);

}  // namespace backplane::cpu
