// MatMulNBits, with the bias and activation that follow it, or as the pair of a gated MLP. A few
// tokens take one fused kernel. For more, panels of the weights are expanded for cuBLASLt.
#include <algorithm>
#include <bit>

#include "kernels/nbits_params.hpp"
#include "ops/layout.hpp"
#include "ops/product.hpp"

namespace bp_cuda {
namespace {

/// Beyond this, writing and reading the expanded weights costs less than the fused kernel's sums.
constexpr int64_t kMostFusedTokens = 16;
constexpr int64_t kMostPanelBytes = int64_t{64} << 20;
constexpr int64_t kPanelMultiple = 64;
/// The accuracy_level that lets a kernel round to 8 bits, and so to TF32.
constexpr int64_t kByteAccuracy = 4;

enum Input : size_t { kA, kCodes, kScales, kZeros, kGroups, kBias };

int64_t ceil_div(int64_t count, int64_t by) { return (count + by - 1) / by; }

/// One MatMulNBits with its epilogue, or two: the gate, and the layer that it multiplies.
struct Layers {
  Fusion fusion;
  int32_t gate = -1, factor = -1;  // Nodes.
};

/// The chain from `head` to the end of swish(head), written either way.
std::optional<bp::Chain> match_swish(const Matcher& matcher, int32_t head) {
  const bp::Chain start = matcher.start(head);
  if (const auto swish = matcher.step(start, "Swish")) {
    return swish->node.get_float("alpha") == 1 ? std::optional(swish->chain) : std::nullopt;
  }
  const std::vector<int32_t>& readers = matcher.readers(start.end);
  if (start.end.is_output() || readers.size() != 2 || !matcher.is(readers[0], "Sigmoid") ||
      !matcher.is(readers[1], "Mul") ||
      matcher.sole_reader(matcher.node(readers[0]).output(0)) != readers[1]) {
    return std::nullopt;
  }
  return bp::Chain{{head, readers[0], readers[1]}, matcher.node(readers[1]).output(0)};
}

std::optional<Layers> match_gated(const Matcher& matcher, int32_t gate) {
  if (!matcher.is(gate, "MatMulNBits")) return std::nullopt;
  const auto swish = match_swish(matcher, gate);
  const auto mul = swish ? matcher.step(*swish, "Mul") : std::nullopt;
  if (!mul) return std::nullopt;
  const int32_t factor = matcher.producer(mul->other());
  const auto same = [&](const char* name) {
    return matcher.node(gate).get_int(name) == matcher.node(factor).get_int(name);
  };
  if (!matcher.is(factor, "MatMulNBits") || matcher.sole_reader(mul->other()) < 0 ||
      matcher.node(factor).input(kA) != matcher.node(gate).input(kA) || !same("N") ||
      !same("bits") || !same("block_size") || !same("accuracy_level")) {
    return std::nullopt;
  }
  Layers layers{Fusion(matcher, gate), gate, factor};
  layers.fusion.nodes = mul->chain.nodes;
  layers.fusion.nodes.push_back(factor);
  layers.fusion.result = mul->chain.end.index();
  return layers;
}

Layers match_single(const Matcher& matcher, int32_t head) {
  Layers layers{Fusion(matcher, head), head};
  const bp::Node node = matcher.node(head);
  if (!node.input(kBias)) layers.fusion.take_bias(matcher, node.get_int("N"));
  layers.fusion.take_activation(matcher);
  return layers;
}

BlockShape block_shape(const bp::Node& node) {
  const int64_t depth = node.get_int("K");
  const int64_t block = node.get_int("block_size");
  if (std::max({depth, block, node.get_int("N")}) > INT32_MAX / 16) {
    bp::refuse("the weights are too large for cuda");
  }
  return {type_of(node.input(kA)),
          static_cast<int>(node.get_int("bits")),
          std::countr_zero(static_cast<uint64_t>(block)),
          static_cast<int>(depth),
          static_cast<int>(node.get_int("N")),
          static_cast<int>(ceil_div(depth, block))};
}

bool reads_in_chunks(const BlockProductParams& p) {
  const int length = kChunkBits / p.shape.bits;
  const auto fits = [](const BlockWeights& w) {
    return is_aligned(w.codes, kChunkBits / 8) && w.groups == nullptr &&
           (w.zeros.data == nullptr || w.zeros.type == BP_U8);
  };
  const int64_t chunks = (int64_t{p.shape.blocks} << p.shape.block_shift) / length;
  return chunks * p.shape.columns <= INT32_MAX && p.shape.bits >= 4 &&
         (1 << p.shape.block_shift) >= length && p.shape.depth % length == 0 &&
         is_aligned(p.a, kChunkBits / 8) && fits(p.layers[0]) && fits(p.layers[1]);
}

void launch_fused(Stream& stream, const BlockProductParams& p) {
  if (!reads_in_chunks(p)) {
    return stream.for_each<Kernel::multiply_blocks_plain>(
        p, int64_t{p.tokens} * p.shape.columns * kWarp);
  }
  const int64_t blocks = ceil_div(p.shape.columns, p.gated ? kLayerColumns : 2 * kLayerColumns) *
                         ceil_div(p.tokens, kFewTokens);
  // Warps split the depth until there are enough of them to keep the memory busy.
  constexpr int64_t warps_for_each_multiprocessor = 32;
  const int64_t wanted =
      ceil_div(warps_for_each_multiprocessor * stream.context().multiprocessors(), blocks);
  const int64_t steps = ceil_div(int64_t{p.shape.depth} * p.shape.bits / kChunkBits, kChunkLanes);
  const int64_t turns = ceil_div(steps, std::clamp<int64_t>(wanted, 2, kBlock / kWarp));
  const auto threads = static_cast<int>(ceil_div(steps, turns) * kWarp);
  if (p.shape.bits == 4 && p.tokens == 1) {
    stream.launch<Kernel::multiply_4_bits_one>(p, blocks, threads);
  } else if (p.shape.bits == 4) {
    stream.launch<Kernel::multiply_4_bits_few>(p, blocks, threads);
  } else if (p.tokens == 1) {
    stream.launch<Kernel::multiply_8_bits_one>(p, blocks, threads);
  } else {
    stream.launch<Kernel::multiply_8_bits_few>(p, blocks, threads);
  }
}

class BlockLayer {
 public:
  struct Plan {
    int64_t tokens = 0;
    int64_t panel = 0;  // Its columns.
    std::optional<Product> product;
    /// In scratch memory: a panel, its product unless there is only one, and a gate's factor.
    size_t weights = 0, part = 0, factor = 0;
  };

  static void check(bp::Call& call) { block_shape(call); }

  explicit BlockLayer(bp::Call& call) : shape_(block_shape(call)) {
    const Matcher matcher(call);
    layers_ = match_single(matcher, 0);
    for (int32_t node = 0; node < matcher.num_nodes(); ++node) {
      if (const auto gated = match_gated(matcher, node)) layers_ = *gated;
    }
    if (layers_.fusion.nodes.size() != call.num_nodes()) {
      bp::refuse("the product cannot take the nodes that follow it");
    }
    gpu_of(call).blas();
  }

  Plan specialize(bp::Call& call) const {
    layers_.fusion.require_same_sizes(call);
    const bp::Value y = call.value(layers_.fusion.result);
    Plan plan;
    plan.tokens = static_cast<int64_t>(y.size()) / shape_.columns;
    if (plan.tokens <= kMostFusedTokens) return plan;
    const int64_t column_bytes = int64_t{shape_.depth} * width_of(y);
    const int64_t panels = ceil_div(shape_.columns * column_bytes, kMostPanelBytes);
    plan.panel = std::min<int64_t>(
        ceil_div(shape_.columns, panels * kPanelMultiple) * kPanelMultiple, shape_.columns);
    plan.weights = call.reserve_scratch(plan.panel * column_bytes);
    if (plan.panel < shape_.columns) {
      plan.part = call.reserve_scratch(plan.tokens * plan.panel * width_of(y));
    }
    if (layers_.factor >= 0) plan.factor = call.reserve_scratch(y.bytes());
    ProductShape product;
    product.type = shape_.type;
    product.m = plan.tokens;
    product.n = plan.panel;
    product.k = shape_.depth;
    product.transpose_b = true;
    product.tf32 = allows_tf32(call) ||
                   (shape_.type == BP_F32 && call.get_int("accuracy_level") == kByteAccuracy);
    plan.product.emplace(call, product);
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    Stream& stream = stream_of(call);
    const bp::Value y = call.value(layers_.fusion.result);
    const bool gated = layers_.factor >= 0;
    const BlockWeights first = weights_of(call, layers_.gate);
    const BlockWeights second = gated ? weights_of(call, layers_.factor) : first;
    if (!plan.product) {
      return launch_fused(stream, {shape_,
                                   {first, second},
                                   call.input(kA).data(),
                                   y.data(),
                                   static_cast<int>(plan.tokens),
                                   gated,
                                   layers_.fusion.activation,
                                   stream.fault_word()});
    }
    multiply_panels(call, plan, first, y.data());
    if (!gated) return;
    multiply_panels(call, plan, second, call.scratch(plan.factor));
    const auto count = static_cast<int64_t>(y.size());
    stream.for_each<Kernel::apply_gate>({sink(y), {call.scratch(plan.factor), shape_.type}, count},
                                        count);
  }

 private:
  BlockWeights weights_of(const bp::Call& call, int32_t index) const {
    const bp::Node node = call.node(index);
    const bp::Value bias = node.input(kBias) ? node.input(kBias) : call.value(layers_.fusion.bias);
    return {node.input(kCodes).data<uint8_t>(), node.input(kScales).data(),
            source(node.input(kZeros)), node.input(kGroups).data<int32_t>(), bias.data()};
  }

  void multiply_panels(bp::Call& call, const Plan& plan, const BlockWeights& weights,
                       void* y) const {
    Stream& stream = stream_of(call);
    const int width = width_of(call.input(kA));
    ProductOperands operands;
    operands.a = call.input(kA).data();
    operands.b = call.scratch(plan.weights);
    operands.y = plan.panel < shape_.columns ? call.scratch(plan.part) : y;
    for (int64_t next = 0; next < shape_.columns; next += plan.panel) {
      // The last panel overlaps the one before, so that all have one shape.
      const auto first = static_cast<int>(std::min(next, shape_.columns - plan.panel));
      stream.launch<Kernel::expand_blocks>(
          {shape_, weights, call.scratch(plan.weights), first, stream.fault_word()}, plan.panel,
          threads_for(ceil_div(shape_.depth, 4)));
      plan.product->run(call, operands);
      if (operands.y == y) continue;
      copy_strided(stream, {plan.tokens, plan.panel}, width, operands.y, {plan.panel, 1},
                   advance(y, first, width), {shape_.columns, 1});
    }
    finish_rows(stream, {y, shape_.type}, plan.tokens, shape_.columns, weights.bias, nullptr,
                layers_.fusion.activation);
  }

  BlockShape shape_;
  Layers layers_;
};

}  // namespace

void declare_nbits(bp::Plugin& plugin) {
  plugin.op<BlockLayer>("MatMulNBits", kReals).types(kReals | bp::DTypes{bp::DType::u8});
}

void group_nbits(Matcher& matcher, int32_t node) {
  if (!matcher.is(node, "MatMulNBits")) return;
  const std::optional<Layers> gated = match_gated(matcher, node);
  propose<BlockLayer>(matcher, (gated ? *gated : match_single(matcher, node)).fusion.nodes);
}

}  // namespace bp_cuda
