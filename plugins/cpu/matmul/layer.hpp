// Linear layers: products with constant weights, and the nodes around them that can be fused.
#pragma once

#include "base/activation.hpp"
#include "matmul/block_weights.hpp"

namespace backplane::cpu {

/// y = activation((x * weights * scales + biases) * gains + residual).
struct Layer {
  struct Bias {
    bp::Value constant;  ///< One element, or one for each column.
    float factor = 1;
  };

  /// MatMul, Gemm, MatMulInteger, QLinearMatMul, MatMulNBits or RowQuantizedMatMul.
  int32_t product = -1;
  /// All the nodes, and the layer's result.
  Chain chain;
  size_t depth = 0;
  size_t columns = 0;

  /// The constant that is packed: the product's operand, or what a foldable node makes it from.
  bp::Value weights;
  bool transposed = false;
  /// The DequantizeLinear of the weights, or -1.
  int32_t dequantize = -1;
  /// If not 0, the file lets the input be rounded to 8 bits, in blocks of this length.
  size_t input_block = 0;
  /// Whether the input is floats that become codes, each row by its own range.
  bool quantizes_rows = false;

  float alpha = 1;
  /// Whether the product node itself takes 8-bit codes. If so, these describe them: single numbers
  /// known only when running for the input, and constants like a bias for the weights.
  bool coded = false;
  bp::Value input_scale;
  bp::Value input_zero_point;
  bp::Value weight_scales;
  bp::Value weight_zero_points;
  std::vector<Bias> biases;
  bp::Value gains;  ///< Optional: a constant like a bias.
  bp::Value residual;
  Activation activation;
  /// Single numbers, if the result is quantised.
  bp::Value output_scale;
  bp::Value output_zero_point;
};

/// The layer around a product, if its weights are a constant matrix of a form that can be packed.
std::optional<Layer> match_layer(const Matcher& matcher, int32_t product, bool with_residual);

/// The weights of a MatMulNBits.
BlockSource block_source(bp::Node product);

/// Whether the weights are 8-bit with at most one scale for each column, so that the layer can
/// multiply integers if its input is quantised too.
bool has_integer_weights(const Matcher& matcher, const Layer& layer);

}  // namespace backplane::cpu
