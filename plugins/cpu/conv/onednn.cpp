// Conv and ConvTranspose on oneDNN. Nothing is fused into these: oneDNN's
// activations drop NaN, and its SSE4.1 sum after a depthwise layer faults on unaligned channels.
#include "base/onednn.hpp"

#include "base/window.hpp"
#include "families.hpp"

namespace backplane::cpu {
namespace {

bool is_transposed(bp::Node node) { return node.op() == "ConvTranspose"; }

onednn::Layout image_layout(bp::Value image) {
  Shape dims = shape_of(image);
  std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  constexpr dnnl_format_tag_t kTags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  return onednn::layout(dims, image.dtype(), kTags[dims.size() - 3]);
}

/// The weights as [groups, outputs, inputs, taps...], without the first if there is one group.
std::pair<Shape, Shape> weight_dims_and_strides(bp::Node node) {
  Shape dims = shape_of(node.input(1));
  const int64_t groups = node.get_int("group");
  dims[0] /= groups;
  if (groups > 1) dims.insert(dims.begin(), groups);
  Shape strides = dense_strides(dims);
  const size_t first = groups > 1 ? 1 : 0;
  if (is_transposed(node)) {
    std::swap(dims[first], dims[first + 1]);
    std::swap(strides[first], strides[first + 1]);
  }
  return {dims, strides};
}

struct OnednnConvolution {
  struct Plan {
    onednn::Primitive primitive;
    onednn::Primitive packing;  ///< From `stored` to `weights`.
    onednn::Layout x;
    onednn::Layout stored;  ///< Of the weights, as ONNX has them.
    onednn::Layout weights;
    onednn::Layout bias;
    onednn::Layout y;
    WeightBuffer packed;  ///< Null if the weights are packed into scratch memory on each run.
    size_t weights_scratch = 0;
    size_t scratch = 0;
  };

  static void check(bp::Call& call) { check_window(call); }
  Plan specialize(bp::Call& call) const;
  void run(bp::Call& call, const Plan& plan) const;
};

using Plan = OnednnConvolution::Plan;

void pack(const Machine& machine, const Plan& plan, const void* from, void* to, void* scratch) {
  plan.packing.run(machine, {{DNNL_ARG_FROM, plan.stored, from}, {DNNL_ARG_TO, plan.weights, to}},
                   scratch);
}

onednn::Primitive make_primitive(const bp::Call& call, const Plan& plan,
                                 const onednn::Layout& weights) {
  const Window window = window_of(call);
  dnnl_dims_t strides = {};
  dnnl_dims_t gaps = {};
  dnnl_dims_t before = {};
  dnnl_dims_t after = {};
  for (int i = 0, count = call.input(0).rank() - 2; i < count; ++i) {
    const WindowAxis& axis = window.axes[Window::kMaxAxes - count + i];
    strides[i] = axis.stride;
    gaps[i] = axis.dilation - 1;
    before[i] = axis.before;
    after[i] = axis.after;
  }
  const auto create = is_transposed(call) ? ONEDNN(dnnl_deconvolution_forward_primitive_desc_create)
                                          : ONEDNN(dnnl_convolution_forward_primitive_desc_create);
  dnnl_primitive_desc_t description = nullptr;
  onednn::check(create(&description, onednn::enter(machine_of(call)), dnnl_forward_inference,
                       is_transposed(call) ? dnnl_deconvolution_direct : dnnl_convolution_direct,
                       plan.x.get(), weights.get(), plan.bias.get(), plan.y.get(), strides, gaps,
                       before, after, onednn::attributes().get()),
                "do this convolution");
  return onednn::Primitive(description);
}

Plan OnednnConvolution::specialize(bp::Call& call) const {
  const Machine& machine = machine_of(call);
  const bp::Value weights = call.input(1);
  if (!call.channels_last()) bp::refuse("the rank was not known while planning");
  if (call.input(0).size() == 0) bp::refuse("the input is empty");
  onednn::require_room();
  onednn::enter(machine);
  const auto [dims, strides] = weight_dims_and_strides(call);
  Plan plan;
  plan.x = image_layout(call.input(0));
  plan.y = image_layout(call.output(0));
  plan.stored = onednn::layout(dims, weights.dtype(), strides);
  if (call.input(2)) plan.bias = onednn::layout({call.input(2).dim(0)}, weights.dtype(), dnnl_a);
  plan.primitive =
      make_primitive(call, plan, onednn::layout(dims, weights.dtype(), dnnl_format_tag_any));
  plan.weights = plan.primitive.layout(DNNL_ARG_WEIGHTS);
  plan.packing = onednn::reorder(machine, plan.stored, plan.weights);
  plan.scratch =
      call.reserve_scratch(std::max(plan.primitive.scratch_bytes(), plan.packing.scratch_bytes()));
  const void* constant = call.constant(weights);
  if (constant == nullptr) {
    plan.weights_scratch = call.reserve_scratch(onednn::bytes(plan.weights));
    return plan;
  }
  const std::string key = "onednn " + std::to_string(weights.raw().constant_id) + " " +
                          onednn::key(plan.stored) + onednn::key(plan.weights);
  plan.packed = machine.weights().share(key, onednn::bytes(plan.weights), [&](std::byte* to) {
    std::vector<std::byte> scratch(plan.packing.scratch_bytes());
    pack(machine, plan, constant, to, scratch.data());
  });
  return plan;
}

void OnednnConvolution::run(bp::Call& call, const Plan& plan) const {
  const Machine& machine = machine_of(call);
  void* weights = plan.packed ? plan.packed.get() : call.scratch(plan.weights_scratch);
  if (!plan.packed) pack(machine, plan, call.input(1).data(), weights, call.scratch(plan.scratch));
  plan.primitive.run(machine,
                     {{DNNL_ARG_SRC, plan.x, call.input(0).data()},
                      {DNNL_ARG_WEIGHTS, plan.weights, weights},
                      {DNNL_ARG_BIAS, plan.bias, call.input(2).data()},
                      {DNNL_ARG_DST, plan.y, call.output(0).data()}},
                     call.scratch(plan.scratch));
}

}  // namespace

void group_onednn_convolutions(Matcher& matcher) {
  for (int32_t index = 0; index < matcher.num_nodes(); ++index) {
    const bp::Node node = matcher.node(index);
    if ((matcher.is(index, "Conv") || matcher.is(index, "ConvTranspose")) &&
        onednn::takes(matcher, node)) {
      matcher.propose<OnednnConvolution>({index});
    }
  }
}

}  // namespace backplane::cpu
