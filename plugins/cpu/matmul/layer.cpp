#include "matmul/layer.hpp"

#include <algorithm>

namespace backplane::cpu {
namespace {

constexpr bp::DTypes kComputed = {DType::f32, DType::bf16};
constexpr bp::DTypes kBytes = {DType::u8, DType::i8};
constexpr bp::DTypes kNibbles = {DType::u4, DType::i4};

/// A constant with one element, or one for each column.
bool is_row(bp::Value value, size_t columns) {
  return is_fixed(value) && (value.size() == 1 || (value.size() == columns &&
                                                   value.dim(-1) == static_cast<int64_t>(columns)));
}

/// Whether the node's scales are for the whole matrix, for each column, or for groups of rows.
bool can_pack_codes(bp::Node node, bool transposed) {
  const bp::Value codes = node.input(0);
  if (!node.foldable() || !is_fixed(codes) || !is_fixed(node.input(1)) ||
      (node.input(2) && !is_fixed(node.input(2))) || !(kBytes | kNibbles).contains(codes.dtype()) ||
      node.input(1).dtype() != DType::f32 || node.output(0).dtype() != DType::f32) {
    return false;
  }
  if (node.input(1).size() == 1) return true;
  const bool along_depth = (node.get_int("axis") % 2 != 0) == transposed;
  const int64_t block = node.get_int("block_size");
  return block == 0 ? !along_depth : along_depth && block % 2 == 0;
}

bool match_matrix(const Matcher& matcher, bp::Value operand, Layer& layer) {
  layer.transposed = matcher.node(layer.product).get_int("transB") != 0;
  layer.weights = matcher.before_cast(operand, layer.chain.nodes);
  const int32_t producer = matcher.producer(layer.weights);
  if (matcher.is(producer, "DequantizeLinear") &&
      can_pack_codes(matcher.node(producer), layer.transposed)) {
    layer.dequantize = producer;
    layer.chain.nodes.push_back(producer);
    layer.weights = matcher.node(producer).input(0);
  }
  if (!is_fixed(layer.weights) || layer.weights.rank() != 2) return false;
  layer.depth = layer.weights.dim(layer.transposed ? 1 : 0);
  layer.columns = layer.weights.dim(layer.transposed ? 0 : 1);
  return true;
}

bool add_bias(const Matcher& matcher, bp::Value value, float factor, Layer& layer) {
  std::vector<int32_t> casts;
  const bp::Value constant = matcher.before_cast(value, casts);
  if (!is_row(constant, layer.columns)) return false;
  layer.chain.nodes.insert(layer.chain.nodes.end(), casts.begin(), casts.end());
  layer.biases.push_back({constant, factor});
  return true;
}

bool match_blocks(const Matcher& matcher, bp::Node product, Layer& layer) {
  layer.weights = product.input(1);
  layer.depth = product.get_int("K");
  layer.columns = product.get_int("N");
  constexpr int64_t kInt8Accuracy = 4;
  if (product.get_int("accuracy_level") == kInt8Accuracy && block_source(product).can_pack()) {
    layer.input_block = product.get_int("block_size");
  }
  return (product.get_int("bits") == 4 || product.get_int("bits") == 8) &&
         product.get_int("block_size") % 2 == 0 && product.input(0).dtype() == DType::f32 &&
         is_fixed(layer.weights) && layer.weights.dtype() == DType::u8 &&
         is_fixed(product.input(2)) && (!product.input(3) || is_fixed(product.input(3))) &&
         !product.input(4) && (!product.input(5) || add_bias(matcher, product.input(5), 1, layer));
}

bool match_codes(const Matcher& matcher, bp::Node product, Layer& layer) {
  const bool scaled = product.op() == "QLinearMatMul";
  layer.coded = true;
  layer.input_zero_point = product.input(2);
  layer.weight_zero_points = product.input(scaled ? 5 : 3);
  if (scaled) {
    layer.input_scale = product.input(1);
    layer.weight_scales = product.input(4);
    layer.output_scale = product.input(6);
    layer.output_zero_point = product.input(7);
  }
  const auto single = [](bp::Value value) { return !value || is_single(value); };
  const auto row = [&](bp::Value value) { return !value || is_row(value, layer.columns); };
  return match_matrix(matcher, product.input(scaled ? 3 : 1), layer) && single(layer.input_scale) &&
         single(layer.input_zero_point) && row(layer.weight_scales) &&
         row(layer.weight_zero_points) && single(layer.output_scale) &&
         single(layer.output_zero_point);
}

/// The product node alone.
bool match_product(const Matcher& matcher, Layer& layer) {
  const bp::Node product = matcher.node(layer.product);
  if (matcher.is(layer.product, "MatMulNBits")) return match_blocks(matcher, product, layer);
  if (matcher.is(layer.product, "MatMulInteger") || matcher.is(layer.product, "QLinearMatMul")) {
    return match_codes(matcher, product, layer);
  }
  if (matcher.is(layer.product, "RowQuantizedMatMul")) {
    layer.coded = layer.quantizes_rows = true;
    layer.weight_scales = product.input(2);
    return match_matrix(matcher, product.input(1), layer) && is_fixed(layer.weight_scales);
  }
  if (!matcher.is(layer.product, "MatMul") && !matcher.is(layer.product, "Gemm")) return false;
  layer.alpha = product.get_float("alpha", 1);
  const float beta = product.get_float("beta");
  return kComputed.contains(product.input(0).dtype()) && product.get_int("transA") == 0 &&
         match_matrix(matcher, product.input(1), layer) &&
         (!product.input(2) || beta == 0 || add_bias(matcher, product.input(2), beta, layer));
}

/// Whether views on the way to this step have kept the columns.
bool keeps_columns(const Step& step, const Layer& layer) {
  return step.node.input(step.slot).dim(-1) == static_cast<int64_t>(layer.columns);
}

/// Cast to f32, then Mul by the product of the input's scale and the weights'.
void take_scales(const Matcher& matcher, Layer& layer) {
  const auto cast = matcher.step(layer.chain, "Cast");
  if (!cast || cast->chain.end.dtype() != DType::f32) return;
  layer.chain = cast->chain;
  const auto scaling = matcher.step(layer.chain, "Mul");
  if (!scaling || !keeps_columns(*scaling, layer)) return;
  const int32_t join = matcher.producer(scaling->other());
  if (!matcher.is(join, "Mul") || matcher.sole_reader(scaling->other()) < 0) return;
  for (const size_t slot : {0, 1}) {
    const bp::Node scales = matcher.node(join);
    if (!is_single(scales.input(slot)) || !is_row(scales.input(1 - slot), layer.columns)) continue;
    layer.input_scale = scales.input(slot);
    layer.weight_scales = scales.input(1 - slot);
    layer.chain = scaling->chain;
    layer.chain.nodes.push_back(join);
    return;
  }
}

void take_casts(const Matcher& matcher, Layer& layer) {
  const bp::Value sums = matcher.node(layer.product).output(0);
  if (sums.dtype() == DType::bf16) take_float_casts(matcher, layer.chain);
}

bool take_bias(const Matcher& matcher, Layer& layer) {
  const auto add = matcher.step(layer.chain, "Add");
  if (!add || !keeps_columns(*add, layer)) return false;
  Chain before = std::exchange(layer.chain, add->chain);
  if (add_bias(matcher, add->other(), 1, layer)) return true;
  layer.chain = std::move(before);
  return false;
}

void take_gains(const Matcher& matcher, Layer& layer) {
  const auto mul = matcher.step(layer.chain, "Mul");
  if (!mul || !keeps_columns(*mul, layer) || mul->other().dtype() != DType::f32 ||
      !is_row(mul->other(), layer.columns))
    return;
  layer.gains = mul->other();
  layer.chain = mul->chain;
}

void take_residual(const Matcher& matcher, Layer& layer) {
  const auto add = matcher.residual(layer.chain);
  if (!add) return;
  layer.residual = add->other();
  layer.chain = add->chain;
}

void take_quantization(const Matcher& matcher, Layer& layer) {
  const auto step = matcher.step(layer.chain, "QuantizeLinear");
  if (!step || step->slot != 0 || !kBytes.contains(step->chain.end.dtype())) return;
  // Parameters computed while running might come from a sibling.
  const bp::Value zero_point = step->node.input(2);
  if (!matcher.scalar(step->node.input(1)) || (zero_point && !is_fixed(zero_point)) ||
      step->node.get_int("precision") > BP_F32) {
    return;
  }
  layer.output_scale = step->node.input(1);
  layer.output_zero_point = zero_point;
  layer.chain = step->chain;
}

}  // namespace

std::optional<Layer> match_layer(const Matcher& matcher, int32_t product, bool with_residual) {
  if (matcher.node(product).op().find("MatMul") == std::string_view::npos &&
      !matcher.is(product, "Gemm")) {
    return std::nullopt;
  }
  Layer layer;
  layer.product = product;
  layer.chain = matcher.start(product);
  if (!match_product(matcher, layer) || layer.depth == 0 || layer.columns == 0) return std::nullopt;
  if (layer.chain.end.dtype() == DType::i32) take_scales(matcher, layer);
  if (!kComputed.contains(layer.chain.end.dtype())) return layer;
  do {
    take_casts(matcher, layer);
  } while (take_bias(matcher, layer));
  take_gains(matcher, layer);
  if (with_residual) take_residual(matcher, layer);
  take_casts(matcher, layer);
  layer.activation = take_activation(matcher, layer.chain);
  take_casts(matcher, layer);
  take_quantization(matcher, layer);
  return layer;
}

BlockSource block_source(bp::Node product) {
  const auto size = [&](const char* name) { return static_cast<size_t>(product.get_int(name)); };
  return {product.input(1), product.input(2),   product.input(3), size("K"),
          size("N"),        size("block_size"), size("bits")};
}

bool has_integer_weights(const Matcher& matcher, const Layer& layer) {
  // Deeper sums of 8-bit products could overflow 32 bits, where floats would not.
  constexpr size_t kDeepest = size_t{1} << 15;
  if (layer.dequantize < 0 || layer.depth > kDeepest) return false;
  const bp::Node node = matcher.node(layer.dequantize);
  return kBytes.contains(layer.weights.dtype()) &&
         (node.input(1).size() == 1 || node.get_int("block_size") == 0);
}

}  // namespace backplane::cpu
