// Convolution with channels last, and the residual and activation that follow it. A pointwise one
// is a matrix product, a depthwise one has a kernel of ours, and the rest go to cuDNN.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/product.hpp"
#include "ops/window.hpp"

namespace bp_cuda {
namespace {

Fusion match(const Matcher& matcher, int32_t head) {
  Fusion fusion(matcher, head);
  fusion.bias = matcher.node(head).input(2).index();
  fusion.take_residual(matcher);
  fusion.take_activation(matcher);
  return fusion;
}

bool is_pointwise(const ConvShape& shape) {
  const Window& w = shape.window;
  const auto zero = [](int32_t pad) { return pad == 0; };
  return shape.groups == 1 && volume(w.kernel) == 1 && std::equal(w.in, w.in + 3, w.out) &&
         std::all_of(w.before, w.before + 3, zero) && std::all_of(w.after, w.after + 3, zero);
}

/// Whether padding both sides as the first is padded gives an output of the same size.
bool pads_evenly(const Window& w) {
  for (int axis = 0; axis < 3; ++axis) {
    const int32_t room =
        w.in[axis] + (2 * w.before[axis]) - ((w.kernel[axis] - 1) * w.dilation[axis]) - 1;
    if (room < 0 || (room / w.stride[axis]) + 1 != w.out[axis]) return false;
  }
  return true;
}

/// The same window, over an input that already holds its padding.
Window with_padding_inside(Window w) {
  for (int axis = 0; axis < 3; ++axis) {
    w.in[axis] += std::exchange(w.before[axis], 0) + std::exchange(w.after[axis], 0);
  }
  return w;
}

class Convolution {
 public:
  struct Plan {
    ConvShape shape;
    std::optional<Product> product;
    std::unique_ptr<DnnConvolution> library;
    size_t workspace = 0;
    /// Places in scratch memory: for variable weights in our order, and for an input whose
    /// padding is uneven, which cuDNN cannot add.
    std::optional<size_t> weights, padded;
  };

  static void check(bp::Call& call) { bp::Window::check(call); }

  explicit Convolution(bp::Call& call) : tf32_(allows_tf32(call)) {
    const Matcher matcher(call);
    fusion_ = match(matcher, 0);
    if (fusion_.nodes.size() != call.num_nodes()) {
      bp::refuse("the convolution cannot take the nodes that follow it");
    }
    if (!call.channels_last()) bp::refuse("cuda convolves only tensors whose rank is known");
    gpu_of(call).dnn();
    weights_ = upload_taps_first(call, call.input(1));
  }

  Plan specialize(bp::Call& call) const {
    fusion_.require_same_sizes(call);
    const bp::Value x = call.input(0);
    const Shape weights = shape_of(call.input(1));
    Plan plan;
    plan.shape = {type_of(x), window_of(call),          x.dim(0), x.dim(-1),
                  weights[0], call.get_int("group", 1), tf32_};
    if (!weights_ && needs_reordering(weights)) {
      plan.weights = call.reserve_scratch(call.input(1).bytes());
    }
    const bool depthwise = weights[1] == 1 && plan.shape.groups > 1;
    if (is_pointwise(plan.shape)) {
      plan.product.emplace(call, product_shape(plan.shape));
    } else if (!depthwise && x.size() > 0 && call.output(0).size() > 0) {
      plan_library(call, plan);
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const ConvShape& shape = plan.shape;
    const bp::Value y = call.value(fusion_.result);
    const ConvParams params{source(call.input(0)),
                            {ordered_weights(call, plan), shape.type},
                            source(call.value(fusion_.bias)),
                            source(call.value(fusion_.residual)),
                            sink(y),
                            shape.window,
                            static_cast<int64_t>(y.size()),
                            shape.channels,
                            shape.filters,
                            shape.groups,
                            fusion_.activation};
    if (plan.product) {
      plan.product->run(call, {params.in.data, params.weights.data, params.residual.data,
                               params.bias.data, params.out.data});
      return;
    }
    if (plan.library && run_library(call, plan, params)) return;
    if (plan.library) warn_once(call);
    stream_of(call).for_each<Kernel::convolve>(params, params.count);
  }

 private:
  ProductShape product_shape(const ConvShape& conv) const {
    ProductShape shape;
    shape.type = conv.type;
    shape.m = conv.batch * volume(conv.window.in);
    shape.n = conv.filters;
    shape.k = conv.channels;
    shape.transpose_b = true;
    shape.tf32 = tf32_;
    shape.bias = fusion_.bias >= 0;
    shape.activation = fusion_.activation;
    return shape;
  }

  void warn_once(const bp::Call& call) const {
    if (std::exchange(warned_, true)) return;
    call.host().log(BP_LOG_WARNING,
                    "cuDNN does not take a Conv's shape or alignment, so a slow kernel runs it");
  }

  void plan_library(bp::Call& call, Plan& plan) const {
    ConvShape shape = plan.shape;
    const bool even = pads_evenly(shape.window);
    if (!even) shape.window = with_padding_inside(shape.window);
    plan.library = plan_convolution(gpu_of(call).dnn(), shape);
    if (!plan.library) return warn_once(call);
    plan.workspace = call.reserve_scratch(plan.library->workspace_bytes());
    if (even) return;
    const int64_t count = shape.batch * volume(shape.window.in) * shape.channels;
    plan.padded = call.reserve_scratch(static_cast<size_t>(count * width_of(call.input(0))));
  }

  const void* ordered_weights(bp::Call& call, const Plan& plan) const {
    if (weights_) return weights_.get();
    const bp::Value weights = call.input(1);
    if (!plan.weights) return weights.data();
    const int64_t taps = volume(plan.shape.window.kernel);
    copy_dense(stream_of(call), weights,
               bp::permuted({weights.dim(0), weights.dim(1), taps}, {0, 2, 1}),
               call.scratch(*plan.weights));
    return call.scratch(*plan.weights);
  }

  /// False if cuDNN does not take these operands, such as an application's unaligned buffer.
  static bool run_library(bp::Call& call, const Plan& plan, ConvParams p) {
    Stream& stream = stream_of(call);
    if (plan.padded) {
      const Window& w = p.window;
      void* padded = call.scratch(*plan.padded);
      copy_padded(stream, {plan.shape.batch, w.in[0], w.in[1], w.in[2], p.channels},
                  width_of(call.input(0)), p.in.data, {0, w.before[0], w.before[1], w.before[2], 0},
                  {0, w.after[0], w.after[1], w.after[2], 0}, PadMode::constant, nullptr, padded);
      p.in.data = padded;
    }
    void* workspace = call.scratch(plan.workspace);
    if (plan.library->run_fused(stream, p, workspace)) return true;
    if (!plan.library->run(stream, p, workspace)) return false;
    finish_rows(stream, p.out, p.count / p.filters, p.filters, p.bias.data, p.residual.data,
                p.activation);
    return true;
  }

  Fusion fusion_;
  Weights weights_;
  bool tf32_;
  mutable bool warned_ = false;  // The core serialises calls to the device.
};

}  // namespace

void declare_convolution(bp::Plugin& plugin) {
  plugin.op<Convolution>("Conv", kReals).channels_last();
}

void group_convolution(Matcher& matcher, int32_t node) {
  if (matcher.is(node, "Conv")) propose<Convolution>(matcher, match(matcher, node).nodes);
}

}  // namespace bp_cuda
