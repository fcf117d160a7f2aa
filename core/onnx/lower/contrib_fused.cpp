// ONNX Runtime's fused activations, norms and products, as the standard ops that they were made of.
#include <algorithm>
#include <numeric>

#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

constexpr float kNormEpsilon = 1e-12F;

ValueIds lower_matmul_n_bits(Lowerer& b, Node& node) {
  node.attributes.erase("weight_prepacked");
  return b.add(std::move(node));
}

ValueIds lower_bias_gelu(Lowerer& b, Node& node) {
  return {b.op("Gelu", {b.plus(node.input(0), node.input(1))})};
}

ValueIds lower_fast_gelu(Lowerer& b, Node& node) {
  return {b.op("Gelu", {b.plus(node.input(0), node.input(1))}, {{"approximate", "tanh"}})};
}

ValueIds lower_quick_gelu(Lowerer& b, Node& node) {
  const ValueId x = node.input(0);
  const float alpha = node.get_float("alpha", 1.702F);
  const ValueId scaled = alpha == 1 ? x : b.op("Mul", {x, b.scalar_like(alpha, x)});
  return {b.op("Mul", {x, b.op("Sigmoid", {scaled})})};
}

/// By |a|^2 - 2ab + |b|^2, as ONNX Runtime does. Rounding can take that below zero.
ValueIds lower_distances(Lowerer& b, Node& node) {
  const std::string_view metric = node.get_string("metric", "sqeuclidean");
  if (!is_one_of(metric, {"euclidean", "sqeuclidean"})) {
    fail(BP_UNSUPPORTED, "it is not supported with the metric ", quote(metric));
  }
  require_inputs(node, {0, 1});
  const auto squares = [&](size_t i, int keep) {
    return b.op("ReduceSumSquare", {node.input(i), b.list({1})}, {{"keepdims", keep}});
  };
  const ValueId partial = b.op("Gemm", {node.input(0), node.input(1), squares(1, 0)},
                               {{"alpha", -2.0F}, {"transB", 1}});
  const ValueId square = b.op("Relu", {b.op("Add", {partial, squares(0, 1)})});
  return {metric == "euclidean" ? b.op("Sqrt", {square}) : square};
}

ValueIds lower_skip_norm(Lowerer& b, Node& node) {
  const bool simplified = node.op == "SkipSimplifiedLayerNormalization";
  const ValueId biased = b.plus(node.input(0), node.input(simplified ? 3 : 4));
  const ValueId sum = b.op("Add", {biased, node.input(1)});
  const Setting epsilon{"epsilon", node.get_float("epsilon", kNormEpsilon)};
  const ValueId norm =
      simplified ? b.op("RMSNormalization", {sum, node.input(2)}, {epsilon})
                 : b.op("LayerNormalization", {sum, node.input(2), node.input(3)}, {epsilon});
  return {norm, kAbsent, kAbsent, sum};
}

ValueIds lower_embed_layer_norm(Lowerer& b, Node& node) {
  enum : size_t {
    kIds,
    kSegments,
    kWords,
    kPlaces,
    kSegmentTable,
    kGamma,
    kBeta,
    kMask,
    kPositions
  };
  const bool quantized = node.op == "QEmbedLayerNormalization";
  // The quantised form has no positions, but the five tables' scales and then their zero points.
  const auto table = [&](size_t i, ValueId rows = kAbsent) {
    const ValueId x = rows == kAbsent ? node.input(i) : b.op("Gather", {node.input(i), rows});
    if (!quantized) return x;
    const size_t scale = kPositions + (i - kWords);
    return b.op("DequantizeLinear", {x, node.input(scale), node.input(scale + (kMask - kWords))});
  };
  require_inputs(node, {kIds});
  const ValueId ids = node.input(kIds);
  ValueId positions = quantized ? kAbsent : node.input(kPositions);
  if (positions == kAbsent) positions = b.range(b.dimension(ids, 1));
  ValueId sum = table(kWords, ids);
  sum = b.plus(sum, table(kPlaces, positions));
  if (node.input(kSegments) != kAbsent) {
    sum = b.plus(sum, table(kSegmentTable, node.input(kSegments)));
  }
  const ValueId norm = b.op("LayerNormalization", {sum, table(kGamma), table(kBeta)},
                            {{"epsilon", node.get_float("epsilon", kNormEpsilon)}});
  ValueId lengths = kAbsent;
  if (node.output(1) != kAbsent && node.input(kMask) != kAbsent) {
    lengths = b.op("ReduceSum", {node.input(kMask), b.list({1})}, {{"keepdims", 0}});
  } else if (node.output(1) != kAbsent) {
    lengths = b.op("Expand", {b.scalar_like(0, ids), b.op("Shape", {ids}, {{"end", 1}})});
  }
  return {norm, lengths, sum};
}

/// `batch` moves the first dimension to the next to last place; `swap` then swaps the last two.
ValueId matmul_operand(Lowerer& b, ValueId x, bool swap, bool batch) {
  if (!swap && !batch) return x;
  Shape perm(b.fixed_rank(x, "transposed input"));
  if (perm.size() < 2) return x;
  std::iota(perm.begin(), perm.end(), 0);
  if (batch) std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
  if (swap) std::swap(perm[perm.size() - 2], perm.back());
  return b.op("Transpose", {x}, {{"perm", perm}});
}

ValueIds lower_fused_matmul(Lowerer& b, Node& node) {
  require_inputs(node, {0, 1});
  const auto flag = [&](std::string_view name) { return node.get_int(name) != 0; };
  const ValueId product =
      b.op("MatMul", {matmul_operand(b, node.inputs[0], flag("transA"), flag("transBatchA")),
                      matmul_operand(b, node.inputs[1], flag("transB"), flag("transBatchB"))});
  const float alpha = node.get_float("alpha", 1);
  return {alpha == 1 ? product : b.op("Mul", {product, b.scalar_like(alpha, product)})};
}

/// Adds `node` as `op`, less the attributes that describe its activation, and returns the result.
ValueId add_without_activation(Lowerer& b, Node node, std::string_view op) {
  std::erase_if(node.attributes,
                [](const auto& entry) { return entry.first.starts_with("activation"); });
  node.op = op;
  node.outputs.assign(1, 0);
  return b.add(std::move(node))[0];
}

ValueId activate(Lowerer& b, ValueId x, std::string_view op, std::span<const float> parameters) {
  if (op.empty()) return x;
  if (op == "Clip") {
    if (parameters.size() != 2) fail(BP_INVALID, "its Clip needs two activation_params");
    return b.op(op, {x, b.scalar_like(parameters[0], x), b.scalar_like(parameters[1], x)});
  }
  Node activation = make_node(op, {x});
  const bool has_beta = op == "HardSigmoid";
  const bool has_alpha = has_beta || is_one_of(op, {"LeakyRelu", "Elu", "ThresholdedRelu"});
  if (!has_alpha &&
      !is_one_of(op, {"Relu", "Tanh", "Sigmoid", "Softplus", "Softsign", "HardSwish"})) {
    fail(BP_UNSUPPORTED, "the activation ", quote(op), " is not supported");
  }
  if (has_alpha && !parameters.empty()) set(activation, {"alpha", parameters[0]});
  if (has_beta && parameters.size() > 1) set(activation, {"beta", parameters[1]});
  return b.add(std::move(activation))[0];
}

ValueIds lower_fused_conv(Lowerer& b, Node& node) {
  const ValueId residual = node.input(3);
  node.inputs.resize(3, kAbsent);
  const ValueId sum = b.plus(add_without_activation(b, node, "Conv"), residual);
  return {activate(b, sum, node.get_string("activation"), node.get_floats("activation_params"))};
}

ValueIds lower_fused_gemm(Lowerer& b, Node& node) {
  std::vector<float> parameters;
  if (node.has("activation_alpha")) parameters.push_back(node.get_float("activation_alpha"));
  if (node.has("activation_beta")) parameters.push_back(node.get_float("activation_beta"));
  const ValueId product = add_without_activation(b, node, "Gemm");
  return {activate(b, product, node.get_string("activation"), parameters)};
}

ValueIds lower_grid_sample(Lowerer& b, Node& node) { return lift(b, node, 16); }

constexpr std::string_view kQuantizerAttributes = "axis block_size";

constexpr Contrib kOps[] = {
    {"BiasGelu", lower_bias_gelu, 2},
    {"CDist", lower_distances, 2, "metric"},
    {"DequantizeLinear", keep, 3, kQuantizerAttributes},
    {"EmbedLayerNormalization", lower_embed_layer_norm, 9, "epsilon mask_index_type"},
    {"FastGelu", lower_fast_gelu, 2},
    {"FusedConv", lower_fused_conv, 4, BP_WINDOW_ATTRIBUTES "activation activation_params group"},
    {"FusedGemm", lower_fused_gemm, 3,
     "activation activation_alpha activation_beta alpha beta transA transB"},
    {"FusedMatMul", lower_fused_matmul, 2, "alpha transA transB transBatchA transBatchB"},
    {"GatherBlockQuantized", keep, 4, "bits block_size gather_axis quantize_axis"},
    {"Gelu", keep, 1},
    {"GridSample", lower_grid_sample, 2, "align_corners mode padding_mode"},
    {"MatMulNBits", lower_matmul_n_bits, 6,
     "K N accuracy_level bits block_size weight_prepacked=0"},
    {"QEmbedLayerNormalization", lower_embed_layer_norm, 18, "epsilon mask_index_type"},
    {"QuantizeLinear", keep, 3, kQuantizerAttributes},
    {"QuickGelu", lower_quick_gelu, 1, "alpha"},
    {"SimplifiedLayerNormalization", lower_simplified_layer_norm, 2, "axis epsilon stash_type"},
    {"SkipLayerNormalization", lower_skip_norm, 5, "epsilon"},
    {"SkipSimplifiedLayerNormalization", lower_skip_norm, 4, "epsilon"},
    {"TransposeMatMul", lower_fused_matmul, 2, "alpha transA transB"},
    {"Trilu", keep, 2, "upper"},
};

}  // namespace

ValueIds lower_simplified_layer_norm(Lowerer& b, Node& node) {
  node.op = "RMSNormalization";
  node.outputs.resize(1);
  return b.add(std::move(node));
}

std::span<const Contrib> contrib_fused() { return kOps; }

}  // namespace bp::onnx
