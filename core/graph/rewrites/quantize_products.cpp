#include "graph/rewrites/quantize_products.hpp"

#include <cfloat>

#include "graph/op_table.hpp"
#include "graph/rewrites/appender.hpp"
#include "graph/rewrites/decompositions.hpp"
#include "graph/rewrites/layout.hpp"

namespace bp {
namespace {

/// Smaller products save less than it costs to round their inputs.
constexpr int64_t kLeastDepth = 64;
constexpr int64_t kFewestColumns = 32;
/// Deeper sums could overflow 32 bits.
constexpr int64_t kMostDepth = int64_t{1} << 16U;
/// The mean size of a column's codes. A processor without 8-bit dot products adds in 16 bits, and
/// must widen the more often the larger they are. The range above is left for outliers. Finer codes
/// would gain little, since rounding the inputs costs about as much accuracy.
constexpr double kMeanCode = 8;

int64_t depth_axis(const Node& product) { return product.get_int("transB") != 0 ? 1 : 0; }

bool is_dequantized(const Graph& graph, const Uses& uses, ValueId value) {
  for (int step = 0; step < kMaxLookBack && uses.producer[value] >= 0; ++step) {
    const Node& node = graph.nodes[uses.producer[value]];
    if (node.op.starts_with("Dequantize")) return true;
    if (node.input(0) == kAbsent) break;
    value = node.inputs[0];
  }
  return false;
}

struct Codes {
  ValueId codes;
  ValueId scales;
};

/// A column with a NaN or an infinity gets that as its scale, so its results show it.
Codes quantize_weights(Builder& b, ValueId weights, int64_t axis) {
  const auto reduced = [&](const char* op, double divisor) {
    const ValueId total = b.op(op, {weights, b.list({axis})}, {{"keepdims", 0}});
    return b.op("Div", {total, b.scalar(DType::f32, divisor)});
  };
  const auto depth = static_cast<double>(b.dims(weights)[axis].value());
  const ValueId scales =
      b.op("Max", {reduced("ReduceL1", depth * kMeanCode), reduced("ReduceMax", INT8_MAX),
                   reduced("ReduceMin", -INT8_MAX), b.scalar(DType::f32, FLT_MIN)});
  const Settings settings = {{"axis", 1 - axis}, {"output_dtype", static_cast<int>(DType::i8)}};
  return {b.op("QuantizeLinear", {weights, scales}, settings), scales};
}

ValueId times(Builder& b, ValueId value, float factor) {
  return factor == 1 ? value : b.op("Mul", {value, b.scalar(DType::f32, factor)});
}

}  // namespace

const char* obstacle_to_quantizing(const Graph& graph, const Uses& uses, const Node& product) {
  const Value& weights = graph[product.inputs[1]];
  const std::optional<Shape> shape = weights.facts.fixed_shape();
  if (!weights.constant || !shape || shape->size() != 2)
    return "its right operand is not a constant matrix";
  if (graph[product.inputs[0]].facts.rank() < 1) return "the rank of its input is unknown";
  if (product.get_int("transA") != 0) return "its input is transposed";
  if (is_dequantized(graph, uses, product.inputs[1])) return "its weights are quantised already";
  const int64_t depth = (*shape)[depth_axis(product)];
  if (depth < kLeastDepth || (*shape)[1 - depth_axis(product)] < kFewestColumns)
    return "it is too small to gain";
  return depth > kMostDepth ? "its sums could overflow 32 bits" : nullptr;
}

void quantize_products(Graph& graph, const std::vector<bool>& wanted) {
  Appender b(graph);
  std::map<std::pair<ValueId, int64_t>, Codes> quantized;
  for (size_t n = 0; n < wanted.size(); ++n) {
    const Node& node = b.old_nodes()[n];
    if (!wanted[n]) {
      b.keep(node);
      continue;
    }
    b.work_for(node.name);
    const int64_t axis = depth_axis(node);
    const auto [found, is_new] = quantized.try_emplace({node.inputs[1], axis});
    if (is_new) found->second = quantize_weights(b, node.inputs[1], axis);
    const ValueId scales = times(b, found->second.scales, node.get_float("alpha", 1));
    const float beta = node.get_float("beta");
    const bool adds = node.input(2) != kAbsent && beta != 0;
    const ValueId term = adds ? times(b, node.inputs[2], beta) : kAbsent;

    b.work_for(node.name, node.origins);
    const ValueIds inputs = {node.inputs[0], found->second.codes, scales};
    b.plus(b.add(make_node("RowQuantizedMatMul", inputs, 1, node.name), {{"transB", axis}})[0],
           term);
    graph.nodes.back().outputs = node.outputs;
  }
}

/// MatMulInteger is given no zero point, since few devices take one for each row.
ValueIds decompose_row_quantized(Builder& b, const Node& node) {
  const ValueId x = node.inputs[0];
  if (b.rank(x) < 1) return {};
  const auto number = [&](double value) { return b.scalar(DType::f32, value); };
  const auto of_rows = [&](const char* op, ValueId rows) { return b.op(op, {rows, b.list({-1})}); };
  const auto rounded = [&](ValueId value, ValueId by) {
    return b.op("Round", {b.op("Div", {value, by})});
  };
  const ValueId above = b.op("Relu", {of_rows("ReduceMax", x)});
  const ValueId below = b.op("Relu", {b.op("Neg", {of_rows("ReduceMin", x)})});
  const ValueId most = number(UINT8_MAX);
  const ValueId exact = b.op("Add", {b.op("Div", {above, most}), b.op("Div", {below, most})});
  const ValueId scale = b.op("Max", {exact, number(FLT_MIN)});
  const ValueId zero = rounded(below, scale);
  const ValueId codes = b.op("Clip", {b.op("Add", {rounded(x, scale), zero}), number(0), most});

  ValueId weights = node.inputs[1];
  if (depth_axis(node) != 0) weights = b.op("Transpose", {weights}, {{"perm", Shape{1, 0}}});
  const ValueId column_sums =
      b.op("ReduceSum", {b.cast(weights, DType::f32), b.list({0})}, {{"keepdims", 0}});
  const ValueId product = b.op("MatMulInteger", {b.cast(codes, DType::u8), weights});
  const ValueId sums = b.op("Sub", {b.cast(product, DType::f32), b.op("Mul", {zero, column_sums})});
  const ValueId zero_or_nan = of_rows("ReduceSum", b.op("Sub", {x, x}));
  return {b.op("Mul", {b.op("Mul", {sums, b.op("Add", {scale, zero_or_nan})}), node.inputs[2]})};
}

}  // namespace bp
