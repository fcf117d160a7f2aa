// MatMulInteger, ConvInteger, QLinearMatMul and QLinearConv, whose sums are exact. The first two
// take along the nodes with which a dynamically quantised model goes back to floats.
#include <algorithm>

#include "ops/byte_factor.hpp"
#include "ops/byte_product.hpp"
#include "ops/fusion.hpp"
#include "ops/window.hpp"

namespace bp_cuda {
namespace {

/// A convolution's windows and sums take about this much scratch memory at a time.
constexpr int64_t kMostWindowBytes = int64_t{64} << 20;
/// A group with fewer filters is convolved directly.
constexpr int64_t kFewestFilters = 8;

enum QLinearInput : size_t { kResultScale = 6, kResultZero, kBias };

bool is_qlinear(const bp::Node& node) { return node.op().starts_with("QLinear"); }
bool is_convolution(const bp::Node& node) { return node.op().find("Conv") != std::string::npos; }

/// `which` is 0 for the left factor, and 1 for the right.
ByteValues factor(const bp::Node& node, size_t which) {
  if (!is_qlinear(node)) return {node.input(which), {}, node.input(2 + which)};
  return {node.input(3 * which), node.input((3 * which) + 1), node.input((3 * which) + 2)};
}

/// Cast to f32 and Mul, then perhaps a bias, and an activation or a residual.
struct Rescaling {
  Fusion fusion;
  int32_t scale = -1;
};

Rescaling match(const Matcher& matcher, int32_t head) {
  Rescaling found{Fusion(matcher, head)};
  const auto cast = matcher.step(matcher.start(head), "Cast");
  if (!cast || cast->chain.end.dtype() != bp::DType::f32) return found;
  const auto mul = matcher.step(cast->chain, "Mul");
  if (!mul) return found;
  const bp::Node node = matcher.node(head);
  const bool has_columns = is_convolution(node) || factor(node, 1).codes.rank() > 1;
  int64_t columns = has_columns ? node.output(0).dim(-1) : -1;
  if (mul->node.input(mul->slot).dim(-1) != columns) columns = -1;
  if (!is_single(mul->other()) && !is_row(mul->other(), columns)) return found;
  found.scale = mul->other().index();
  found.fusion.nodes = mul->chain.nodes;
  found.fusion.result = mul->chain.end.index();
  found.fusion.take_bias(matcher, columns);
  found.fusion.take_activation(matcher);
  if (found.fusion.activation == Activation::none) found.fusion.take_residual(matcher);
  return found;
}

/// The axes along which a MatMul has many products.
Shape batch_of(const bp::Node& node) {
  Shape batch = shape_of(node.output(0));
  batch.resize(std::max({factor(node, 0).codes.rank(), factor(node, 1).codes.rank(), 2}) - 2);
  return batch;
}

class IntegerLayer {
 public:
  struct Plan {
    PackParams left{}, right{};  // A convolution has only `to` of the left.
    Window window{};
    int64_t places = 0;
    std::optional<ByteProduct> product;  // None for a direct convolution.
    size_t left_at = 0, right_at = 0, sums_at = 0;
  };

  static void check(bp::Call& call) {
    is_convolution(call) ? bp::Window::check(call) : check_ranks(call);
  }

  explicit IntegerLayer(bp::Call& call) {
    const Matcher matcher(call);
    rescaling_ = match(matcher, 0);
    if (rescaling_.fusion.nodes.size() != call.num_nodes()) {
      bp::refuse("the integer product cannot take the nodes that follow it");
    }
    if (is_convolution(call) && !call.channels_last()) {
      bp::refuse("cuda convolves only tensors whose rank is known");
    }
    const ByteValues b = factor(call, 1);
    const auto fixed = [](bp::Value value) { return !value || is_fixed(value); };
    if (!fixed(b.codes) || !fixed(b.scale) || !fixed(b.zero)) return;
    if (!is_convolution(call) && b.codes.rank() > 2) return;
    weights_ = pack_constant(call, right_layout(call), b);
    if (weights_) matcher.packed(b.codes);
  }

  Plan specialize(bp::Call& call) const {
    rescaling_.fusion.require_same_sizes(call);
    Plan plan;
    plan.right = right_layout(call);
    const Packed& b = plan.right.to;
    if (!weights_) plan.right_at = call.reserve_scratch(bytes_of(b));
    Packed& a = plan.left.to;
    if (is_convolution(call)) {
      plan.window = window_of(call);
      if (b.matrices > 1 && b.lines < kFewestFilters) return plan;
      plan.places = call.output(0).dim(0) * volume(plan.window.out);
      const int64_t bytes = b.matrices * (b.padded_depth + (4 * b.padded_lines));
      const int64_t passes = (plan.places / std::max<int64_t>(kMostWindowBytes / bytes, 1)) + 1;
      a = packed_sizes(b.matrices, (plan.places + passes - 1) / passes, b.depth, 1);
    } else {
      plan.left = left_matrices(factor(call, 0), batch_of(call));
      // If one b serves them all, they are one taller matrix.
      if (b.matrices == 1) a = packed_sizes(1, a.matrices * a.lines, a.depth, 1);
    }
    plan.left_at = call.reserve_scratch(bytes_of(a));
    plan.sums_at = call.reserve_scratch(a.matrices * a.lines * b.padded_lines * sizeof(int32_t));
    plan.product.emplace(call,
                         ByteProductShape{a.matrices, a.lines, b.padded_lines, b.padded_depth});
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    Stream& stream = stream_of(call);
    FinishSumsParams p{};
    p.b = weights_
              ? placed(plan.right.to, weights_.get())
              : pack_on_device(stream, plan.right, factor(call, 1), call.scratch(plan.right_at));
    p.rescale = rescale_of(call, is_convolution(call) ? p.b.matrices * p.b.lines : p.b.lines);
    if (is_convolution(call)) return convolve(call, plan, p);
    p.a = pack_on_device(stream, plan.left, factor(call, 0), call.scratch(plan.left_at));
    p.row_step = p.a.lines;
    multiply(call, plan, p);
  }

 private:
  static PackParams right_layout(const bp::Call& call) {
    const ByteValues b = factor(call, 1);
    if (is_convolution(call)) return filters_by_group(b, call.get_int("group", 1));
    const bool one = b.codes.rank() <= 2 || product(shape_of(b.codes), 0, b.codes.rank() - 2) == 1;
    return right_matrices(b, one ? Shape{} : batch_of(call));
  }

  Rescale rescale_of(const bp::Call& call, int64_t columns) const {
    const Fusion& fusion = rescaling_.fusion;
    const bool qlinear = is_qlinear(call);
    const bp::Value scale = qlinear ? call.input(kResultScale) : call.value(rescaling_.scale);
    return {sink(call.value(fusion.result)),
            source(scale),
            source(call.input(kResultZero)),
            source(qlinear ? call.input(kBias) : call.value(fusion.bias)),
            source(call.value(fusion.residual)),
            columns,
            scale && scale.size() > 1,
            fusion.activation};
  }

  static void multiply(bp::Call& call, const Plan& plan, FinishSumsParams p) {
    auto* sums = call.scratch<int32_t>(plan.sums_at);
    plan.product->run(call, p.a.bytes, p.b.bytes, sums);
    p.sums = sums;
    stream_of(call).for_each<Kernel::finish_sums>(
        p, p.a.matrices * p.a.lines * p.b.padded_lines / kColumnAlignment);
  }

  static void convolve(bp::Call& call, const Plan& plan, FinishSumsParams p) {
    Stream& stream = stream_of(call);
    const ByteOperand x = factor(call, 0).operand();
    const auto channels = static_cast<int>(factor(call, 1).codes.dim(1));
    if (!plan.product) {
      const auto count = static_cast<int64_t>(call.output(0).size());
      return stream.for_each<Kernel::convolve_bytes>(
          {x, p.b, plan.window, p.rescale, count, channels}, count);
    }
    p.a = placed(plan.left.to, call.scratch(plan.left_at));
    p.column_step = p.b.lines;
    const bool words = channels % 4 == 0 && is_aligned(x.codes.data, 4);
    for (int64_t first = 0; first < plan.places; first += p.a.lines) {
      // The last pass overlaps the one before, so that all have one shape.
      p.first_row = std::min(first, plan.places - p.a.lines);
      stream.for_each<Kernel::pack_windows>({x, p.a, plan.window, p.first_row, channels, words},
                                            p.a.matrices * p.a.lines * kWarp);
      multiply(call, plan, p);
    }
  }

  Rescaling rescaling_;
  Weights weights_;
};

}  // namespace

void declare_integer(bp::Plugin& plugin) {
  plugin.op<IntegerLayer>("ConvInteger", kBytes).types(kBytes).channels_last();
  plugin.op<IntegerLayer>("MatMulInteger", kBytes).types(kBytes);
  plugin.op<IntegerLayer>("QLinearConv", kBytes).types(kBytes).types(kBytes).channels_last();
  plugin.op<IntegerLayer>("QLinearMatMul", kBytes).types(kReals).types(kBytes).types(kBytes);
}

void group_integer(Matcher& matcher, int32_t node) {
  if (matcher.is(node, "MatMulInteger") || matcher.is(node, "ConvInteger")) {
    propose<IntegerLayer>(matcher, match(matcher, node).fusion.nodes);
  }
}

}  // namespace bp_cuda
