// The kernel for linear layers that share an input, such as Q, K and V, and the pass that finds
// them.
#include <algorithm>

#include "families.hpp"
#include "matmul/block_gemm.hpp"
#include "matmul/dynamic_range.hpp"
#include "matmul/packed_layer.hpp"
#include "matmul/row_codes.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kMostSiblings = 8;

int32_t code_of(bp::Value value) {
  if (!value) return 0;
  return value.dtype() == DType::i8 ? *value.data<int8_t>() : *value.data<uint8_t>();
}

class Linear {
 public:
  struct Plan {
    size_t scratch;
  };

  /// For the ops that have no other kernel here.
  static void check(bp::Call& call) {
    if (call.num_nodes() == 1 && !match_layer(Matcher(call), 0, false)) {
      bp::refuse(
          "cpu needs constant weights in one matrix of 4 or 8 bits, and one zero point for A");
    }
  }

  explicit Linear(bp::Call& call) {
    const Matcher matcher(call);
    for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
      const auto layer = match_layer(matcher, node, true);
      if (!layer) continue;
      if (branches_.empty()) find_input(matcher, *layer);
      add_branch(matcher, *layer);
    }
    if (branches_.empty()) bp::refuse("the weights cannot be packed");
  }

  Plan specialize(bp::Call& call) const {
    const Matrix x = input(call);
    if (factors_ >= 0 && !epsilon_ &&
        !std::ranges::equal(call.value(factors_).shape(), call.value(x_).shape())) {
      bp::refuse("the factors before the product broadcast");
    }
    for (const Branch& branch : branches_) {
      const size_t size = x.rows * branch.packed.panels.columns;
      if (call.value(branch.y).size() != size ||
          (branch.residual >= 0 && call.value(branch.residual).size() != size)) {
        bp::refuse("the sum after the product broadcasts");
      }
    }
    if (quantizes_rows_) return {call.reserve_scratch(row_codes_bytes(x, arithmetic()))};
    const BlockWeights& blocks = branches_[0].packed.blocks;
    return {call.reserve_scratch(blocks.memory
                                     ? block_scratch_bytes(machine_of(call), x.rows, blocks)
                                     : rows_bytes(x, arithmetic()))};
  }

  void run(bp::Call& call, const Plan& plan) const {
    if (branches_[0].packed.blocks.memory) return run_in_blocks(call, plan);
    const Machine& machine = machine_of(call);
    const bp::Value x = call.value(x_);
    const Quantization quantization =
        dynamic_ ? choose_quantization(machine, {x.data<float>(), x.size()})
                 : Quantization{1, code_of(call.value(zero_point_))};
    void* const scratch = call.scratch(plan.scratch);
    const Rows rows = quantizes_rows_ ? quantize_rows(machine, input(call), arithmetic(), scratch)
                                      : to_rows(machine, input(call), arithmetic(), scratch,
                                                quantization.scale, quantization.zero_point);
    std::array<Product, kMostSiblings> products;
    for (size_t i = 0; i < branches_.size(); ++i) {
      products[i] = product_of(call, branches_[i], quantization.scale);
    }
    multiply(machine, rows, {products.data(), branches_.size()});
  }

 private:
  /// Values are kept by index; -1 is none.
  struct Branch {
    PackedLayer packed;
    Activation activation;
    float alpha;
    int32_t scale;
    int32_t residual;
    int32_t y;
    int32_t y_scale;
    int32_t y_zero_point;
  };

  void run_in_blocks(const bp::Call& call, const Plan& plan) const {
    std::array<BlockProduct, kMostSiblings> products;
    for (size_t i = 0; i < branches_.size(); ++i) {
      products[i] = {&branches_[i].packed.blocks, product_of(call, branches_[i], 1).epilogue};
    }
    BlockInput rows{call.value(x_).data<float>(), input(call).rows, nullptr, 0, epsilon_};
    if (factors_ >= 0) {
      rows.factors = call.value(factors_).data<float>();
      rows.factor_stride = epsilon_ ? 0 : branches_[0].packed.blocks.depth;
    }
    multiply_blocks(machine_of(call), rows, {products.data(), branches_.size()},
                    call.scratch(plan.scratch));
  }

  /// The node that makes the products' operand is in the graph only if this kernel stands for it.
  void find_input(const Matcher& matcher, const Layer& layer) {
    const bp::Node product = matcher.node(layer.product);
    const int32_t maker = matcher.producer(product.input(0));
    x_ = (maker < 0 ? product : matcher.node(maker)).input(0).index();
    quantizes_rows_ = layer.quantizes_rows;
    if (matcher.is(maker, "DynamicQuantizeLinear")) {
      dynamic_ = true;
      dynamic_scale_ = matcher.node(maker).output(1).index();
    } else if (matcher.is(maker, "DequantizeLinear")) {
      scale_ = matcher.node(maker).input(1).index();
      zero_point_ = matcher.node(maker).input(2).index();
    } else if (maker >= 0 && layer.input_block != 0) {
      factors_ = matcher.node(maker).input(1).index();
      if (matcher.is(maker, "RMSNormalization"))
        epsilon_ = matcher.node(maker).get_float("epsilon");
    } else {
      zero_point_ = layer.input_zero_point.index();
    }
  }

  void add_branch(const Matcher& matcher, const Layer& layer) {
    const bp::Call& call = matcher.call();
    const Panels* sibling = branches_.empty() ? nullptr : &branches_[0].packed.panels;
    branches_.push_back({pack_layer(matcher, layer, scale_ >= 0, sibling), layer.activation,
                         layer.alpha, layer.input_scale ? layer.input_scale.index() : scale_,
                         layer.residual.index(), layer.chain.end.index(),
                         layer.output_scale.index(), layer.output_zero_point.index()});
    // Anything but a matrix read once might also be an operand that `run` reads.
    if (layer.weights.size() > 1 && layer.weights.index() != x_ &&
        layer.weights != layer.residual) {
      call.packed(layer.weights);
    }
    const bp::Node product = matcher.node(layer.product);
    if (product.op() == "MatMulNBits" && matcher.readers(product.input(2)).size() == 1 &&
        product.input(2).index() != x_) {
      call.packed(product.input(2));
    }
    // With equal widths the residual might be the input, which other threads still read.
    if (layer.residual && layer.depth != layer.columns) call.reuse(layer.chain.end, layer.residual);
  }

  Arithmetic arithmetic() const { return branches_[0].packed.panels.arithmetic(); }

  Matrix input(const bp::Call& call) const {
    const bp::Value x = call.value(x_);
    const size_t depth = branches_[0].packed.panels.depth;
    return Matrix::dense(x.data(), x.dtype(), x.size() / depth, depth);
  }

  Product product_of(const bp::Call& call, const Branch& branch, float dynamic_scale) const {
    Epilogue epilogue;
    epilogue.y = call.value(branch.y).data();
    epilogue.dtype = call.value(branch.y).dtype();
    epilogue.stride = branch.packed.panels.columns;
    epilogue.scale = branch.alpha;
    if (branch.scale >= 0) {
      epilogue.scale *=
          branch.scale == dynamic_scale_ ? dynamic_scale : *call.value(branch.scale).data<float>();
    }
    if (!branch.packed.scales.empty()) epilogue.scales = branch.packed.scales.data();
    if (!branch.packed.bias.empty()) epilogue.bias = branch.packed.bias.data();
    if (branch.residual >= 0) {
      epilogue.residual = call.value(branch.residual).data();
      epilogue.residual_dtype = call.value(branch.residual).dtype();
    }
    epilogue.activation = branch.activation;
    if (branch.y_scale >= 0) epilogue.y_scale = *call.value(branch.y_scale).data<float>();
    epilogue.y_zero_point = code_of(call.value(branch.y_zero_point));
    return {&branch.packed.panels, epilogue};
  }

  std::vector<Branch> branches_;
  int32_t x_ = -1;
  int32_t scale_ = -1;
  int32_t zero_point_ = -1;
  int32_t factors_ = -1;  ///< With `epsilon_`, as in BlockInput.
  std::optional<float> epsilon_;
  bool quantizes_rows_ = false;
  bool dynamic_ = false;
  int32_t dynamic_scale_ = -1;
};

/// The layers, from this one on, that multiply the same operand in the same way.
std::vector<Layer> siblings_of(const Matcher& matcher, int32_t first) {
  const bp::Node product = matcher.node(first);
  const auto& readers = matcher.readers(product.input(0));
  std::vector<Layer> layers;
  for (auto reader = std::lower_bound(readers.begin(), readers.end(), first);
       reader != readers.end() && layers.size() < kMostSiblings; ++reader) {
    if (matcher.node(*reader).input(0) != product.input(0)) continue;
    // A residual might come from a sibling's result, which would make a cycle.
    auto layer = match_layer(matcher, *reader, false);
    if (layer && (layers.empty() || (layer->input_zero_point == layers[0].input_zero_point &&
                                     layer->input_block == layers[0].input_block &&
                                     layer->quantizes_rows == layers[0].quantizes_rows))) {
      layers.push_back(std::move(*layer));
    }
  }
  return layers;
}

/// Whether the kernel can do the work of the node that makes the layers' operand.
bool can_absorb(const Matcher& matcher, int32_t maker, const std::vector<Layer>& layers) {
  const bp::Node node = matcher.node(maker);
  if (layers[0].quantizes_rows) return false;
  if (layers[0].input_block != 0) {
    const auto depth = static_cast<int64_t>(layers[0].depth);
    const auto is_rows = [&](bp::Value value) {
      return value && value.dtype() == DType::f32 && value.rank() > 0 && value.dim(-1) == depth;
    };
    const bp::Value x = node.input(0);
    if (!is_rows(x) || !is_rows(node.input(1)) || !is_rows(node.output(0))) return false;
    if (matcher.is(maker, "Mul")) return std::ranges::equal(x.shape(), node.input(1).shape());
    return matcher.is(maker, "RMSNormalization") && node.input(1).rank() == 1 &&
           from_front(node.get_int("axis"), x.rank()) == x.rank() - 1;
  }
  if (matcher.is(maker, "Cast")) {
    const bp::DTypes floats = {DType::f32, DType::f16, DType::bf16};
    return floats.contains(node.input(0).dtype()) && floats.contains(node.output(0).dtype());
  }
  if (matcher.is(maker, "DynamicQuantizeLinear")) {
    return node.input(0).dtype() == DType::f32 && node.output(2) &&
           layers[0].input_zero_point == node.output(2);
  }
  const bp::DTypes bytes = {DType::u8, DType::i8};
  return matcher.is(maker, "DequantizeLinear") && bytes.contains(node.input(0).dtype()) &&
         is_single(node.input(1)) && node.input(1).dtype() == DType::f32 &&
         std::all_of(layers.begin(), layers.end(),
                     [&](const Layer& layer) { return has_integer_weights(matcher, layer); });
}

/// Whether only the layers read the maker's results, and only as their input.
bool feeds_only(const Matcher& matcher, bp::Node maker, const std::vector<Layer>& layers,
                const std::vector<int32_t>& nodes) {
  for (size_t i = 0; i < maker.num_outputs(); ++i) {
    const bp::Value result = maker.output(i);
    if (!result) continue;
    const auto inside = [&](int32_t node) {
      return std::count(nodes.begin(), nodes.end(), node) != 0;
    };
    const auto needs_memory = [&](const Layer& layer) {
      return layer.residual == result || layer.output_scale == result ||
             layer.output_zero_point == result;
    };
    const auto& readers = matcher.readers(result);
    if (result.is_output() || !std::all_of(readers.begin(), readers.end(), inside) ||
        std::any_of(layers.begin(), layers.end(), needs_memory)) {
      return false;
    }
  }
  return true;
}

}  // namespace

void declare_linear(bp::Plugin& plugin) {
  const bp::DTypes bytes = {DType::u8, DType::i8};
  plugin.op<Linear>("MatMulInteger", bytes).types(bytes);
  plugin.op<Linear>("QLinearMatMul", bytes).types({DType::f32}).types(bytes).types(bytes);
  plugin.op<Linear>("RowQuantizedMatMul", {DType::f32});
  plugin.op<Linear>("MatMulNBits", {DType::f32}).types({DType::u8, DType::f32});
}

void group_linear(Matcher& matcher) {
  for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
    const auto alone = match_layer(matcher, node, true);
    if (!alone) continue;
    std::vector<Layer> layers = siblings_of(matcher, node);
    if (layers.size() == 1) layers[0] = *alone;
    std::vector<int32_t> nodes;
    for (const Layer& layer : layers) {
      nodes.insert(nodes.end(), layer.chain.nodes.begin(), layer.chain.nodes.end());
    }
    const int32_t maker = matcher.producer(matcher.node(node).input(0));
    if (maker >= 0 && !matcher.node(maker).foldable() && can_absorb(matcher, maker, layers) &&
        feeds_only(matcher, matcher.node(maker), layers, nodes)) {
      nodes.push_back(maker);
    }
    matcher.propose<Linear>(std::move(nodes));
  }
}

}  // namespace backplane::cpu
