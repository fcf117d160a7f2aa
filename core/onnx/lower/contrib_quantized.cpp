// ONNX Runtime's quantised ops, as the dynamic and QDQ forms that ONNX has.
#include <algorithm>
#include <array>
#include <numeric>

#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// Inputs `first` and the next two are a tensor, its scale and its zero point.
ValueId dequantize(Lowerer& b, const Node& node, size_t first, int64_t axis = 1) {
  return b.op("DequantizeLinear", {node.input(first), node.input(first + 1), node.input(first + 2)},
              {{"axis", axis}});
}

/// Inputs `scale` and the next are the result's scale and zero point. Without a zero point, the
/// result has the dtype of input `like`.
ValueIds quantize(Lowerer& b, const Node& node, ValueId x, size_t scale, size_t like = 0) {
  ValueId zero = node.input(scale + 1);
  if (zero == kAbsent) zero = b.scalar_like(0, node.input(like));
  return {b.op("QuantizeLinear", {x, node.input(scale), zero})};
}

std::string_view float_op(const Node& node) {
  return std::string_view(node.op).substr(std::string_view("QLinear").size());
}

/// The float form of a node with one input, which keeps the node's attributes.
Node unary_form(const Node& node, ValueId x) {
  Node form = make_node(float_op(node), {x});
  form.attributes = node.attributes;
  return form;
}

ValueIds lower_binary(Lowerer& b, Node& node) {
  const ValueId result = b.op(float_op(node), {dequantize(b, node, 0), dequantize(b, node, 3)});
  return quantize(b, node, result, 6);
}

ValueIds lower_unary(Lowerer& b, Node& node) {
  return quantize(b, node, b.add(unary_form(node, dequantize(b, node, 0)))[0], 3);
}

ValueIds lower_pool(Lowerer& b, Node& node) {
  const bool channels_last = node.get_int("channels_last") != 0;
  node.attributes.erase("channels_last");
  if (!channels_last) return lower_unary(b, node);
  const ValueId x = dequantize(b, node, 0);
  Shape inward(std::max(b.fixed_rank(x, "input"), 2));
  std::iota(inward.begin(), inward.end(), 0);
  Shape outward = inward;
  std::rotate(inward.begin() + 1, inward.end() - 1, inward.end());
  std::rotate(outward.begin() + 1, outward.begin() + 2, outward.end());
  const ValueId pooled = b.add(unary_form(node, b.op("Transpose", {x}, {{"perm", inward}})))[0];
  return quantize(b, node, b.op("Transpose", {pooled}, {{"perm", outward}}), 3);
}

ValueIds lower_softmax(Lowerer& b, Node& node) {
  Node softmax = make_node("Softmax", {dequantize(b, node, 0)});
  set(softmax, {"axis", node.get_int("axis", -1)});
  return quantize(b, node, lift(b, softmax, node.get_int("opset", 13))[0], 3);
}

ValueIds lower_concat(Lowerer& b, Node& node) {
  ValueIds parts;
  for (size_t i = 2; i < node.inputs.size(); i += 3) parts.push_back(dequantize(b, node, i));
  return quantize(b, node, b.ops(1, "Concat", parts, {{"axis", node.get_int("axis")}})[0], 0, 2);
}

ValueIds lower_where(Lowerer& b, Node& node) {
  const ValueId chosen =
      b.op("Where", {node.input(0), dequantize(b, node, 1), dequantize(b, node, 4)});
  return quantize(b, node, chosen, 7, 1);
}

ValueIds lower_gemm(Lowerer& b, Node& node) {
  const int64_t swap_b = node.get_int("transB");
  const float alpha = node.get_float("alpha", 1);
  // The i32 bias is on the scale of the integer product.
  ValueId bias = node.input(6);
  if (bias != kAbsent) {
    bias = b.op("Mul", {b.cast(bias, DType::f32), b.op("Mul", {node.input(1), node.input(4)})});
  }
  const ValueId result = b.op(
      "Gemm", {dequantize(b, node, 0), dequantize(b, node, 3, swap_b != 0 ? 0 : 1), bias},
      {{"transA", node.get_int("transA")}, {"transB", swap_b}, {"alpha", alpha}, {"beta", alpha}});
  return node.input(7) == kAbsent ? ValueIds{result} : quantize(b, node, result, 7);
}

ValueIds lower_dynamic_matmul(Lowerer& b, Node& node) {
  const ValueIds x = b.ops(3, "DynamicQuantizeLinear", {node.input(0)});
  return {
      b.plus(integer_matmul(b, x, {node.input(1), node.input(2), node.input(3)}), node.input(4))};
}

ValueIds lower_matmul_to_float(Lowerer& b, Node& node) {
  const ValueId product = integer_matmul(b, {node.input(0), node.input(2), node.input(4)},
                                         {node.input(1), node.input(3), node.input(5)});
  return {b.plus(product, node.input(6))};
}

/// The weights become floats, so unlike ONNX Runtime this does not round the activations too.
ValueIds lower_dynamic_lstm(Lowerer& b, Node& node) {
  constexpr size_t kFirstScale = 8;
  require_inputs(node, {0, 1, 2, kFirstScale, kFirstScale + 2});
  const int64_t hidden = node.get_int("hidden_size");
  if (hidden < 1 || hidden > INT32_MAX) fail(BP_INVALID, "hidden_size is ", hidden);
  for (const size_t i : {0, 1}) {
    // The weights are [directions, inputs, gates], with a scale for each direction or each gate.
    // Transposed, each row is one block.
    const auto for_each_row = [&](size_t input) {
      const ValueId column = b.op("Reshape", {node.input(input), b.list({0, -1, 1})});
      return b.op("Expand", {column, b.list({1, 4 * hidden, 1})});
    };
    const size_t scale = kFirstScale + (2 * i);
    const ValueId codes = b.op("Transpose", {node.inputs[1 + i]}, {{"perm", Shape{0, 2, 1}}});
    node.inputs[1 + i] =
        b.op("DequantizeLinear", {codes, for_each_row(scale), for_each_row(scale + 1)},
             {{"axis", 2}, {"block_size", INT32_MAX}});
  }
  node.op = "LSTM";
  node.attributes["accuracy_level"] = Shape{4};
  node.inputs.resize(kFirstScale);
  return b.add(std::move(node));
}

/// What the 4-bit codes of bitsandbytes stand for, by `quant_type`: FP4, and NF4.
constexpr std::array<double, 16> kBnbLevels[] = {
    {0, 1.0 / 192, 2.0 / 3, 1, 1.0 / 3, 0.5, 1.0 / 6, 0.25,  //
     0, -1.0 / 192, -2.0 / 3, -1, -1.0 / 3, -0.5, -1.0 / 6, -0.25},
    {-1, -0.6961928010, -0.5250730515, -0.3949174881, -0.2844413817, -0.1847734302, -0.0910500363,
     0, 0.0795802996, 0.1609302014, 0.2461123019, 0.3379152417, 0.4407098293, 0.5626170039,
     0.7229568362, 1},
};

/// The weights are [N, K], flattened and cut into blocks that each have a scale. They become
/// floats.
ValueIds lower_matmul_bnb4(Lowerer& b, Node& node) {
  require_inputs(node, {0, 1, 2});
  const int64_t type = node.get_int("quant_type");
  if (type != 0 && type != 1) fail(BP_UNSUPPORTED, "quant_type ", type, " is not supported");
  const Shape shape = {node.get_int("N"), node.get_int("K")};
  const auto count = static_cast<int64_t>(element_count(shape));
  const int64_t block = node.get_int("block_size");
  if (block < 1 || block > INT32_MAX) fail(BP_INVALID, "block_size is ", block);

  std::vector<double> pairs;  // For each byte, its high half first.
  for (const double first : kBnbLevels[type]) {
    for (const double second : kBnbLevels[type]) pairs.insert(pairs.end(), {first, second});
  }
  const ValueId table = b.constant(constant_from_reals(DType::f32, {UINT8_MAX + 1, 2}, pairs));
  const auto flat = [&](ValueId x) {
    return b.slice(b.reshape_to(x, {b.list({-1})}), 0, 0, count);
  };
  const ValueId levels = flat(b.op("Gather", {table, b.cast(node.inputs[1], DType::i32)}));
  const ValueId column = b.reshape_to(b.cast(node.inputs[2], DType::f32), {b.list({-1, 1})});
  const ValueId scales = flat(b.op("Expand", {column, b.list({block})}));
  ValueId weights = b.reshape_to(b.op("Mul", {levels, scales}), {b.list(shape)});
  weights = b.op("CastLike", {weights, node.inputs[2]});
  if (node.get_int("transB", 1) != 0) weights = b.op("Transpose", {weights});
  return {b.op("MatMul", {node.inputs[0], weights})};
}

constexpr Contrib kOps[] = {
    {"DynamicQuantizeLSTM", lower_dynamic_lstm, 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"DynamicQuantizeMatMul", lower_dynamic_matmul, 5},
    {"MatMulBnb4", lower_matmul_bnb4, 3, "K N block_size quant_type training_mode transB"},
    {"MatMulIntegerToFloat", lower_matmul_to_float, 7},
    {"QGemm", lower_gemm, 9, "alpha transA transB"},
    {"QLinearAdd", lower_binary, 8},
    {"QLinearAveragePool", lower_pool, 5,
     BP_WINDOW_ATTRIBUTES "ceil_mode channels_last count_include_pad"},
    {"QLinearConcat", lower_concat, SIZE_MAX, "axis"},
    {"QLinearGlobalAveragePool", lower_pool, 5, "channels_last"},
    {"QLinearLeakyRelu", lower_unary, 5, "alpha"},
    {"QLinearMul", lower_binary, 8},
    {"QLinearSigmoid", lower_unary, 5},
    {"QLinearSoftmax", lower_softmax, 5, "axis opset"},
    {"QLinearWhere", lower_where, 9},
};

}  // namespace

ValueId integer_matmul(Lowerer& b, const ValueIds& x, const ValueIds& w) {
  const ValueId sums = b.cast(b.op("MatMulInteger", {x[0], w[0], x[2], w[2]}), DType::f32);
  const ValueId scale = b.op("Mul", {x[1], w[1]});
  if (b.dtype(scale) == DType::f32) return b.op("Mul", {sums, scale});
  // The sums would overflow f16.
  return b.op("CastLike", {b.op("Mul", {sums, b.cast(scale, DType::f32)}), scale});
}

std::span<const Contrib> contrib_quantized() { return kOps; }

}  // namespace bp::onnx
