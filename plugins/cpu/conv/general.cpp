#include "conv/general.hpp"

namespace backplane::cpu {
namespace {

bool is_transposed(bp::Node node) { return node.op() == "ConvTranspose"; }

onednn::Layout image_layout(bp::Value image) {
  Shape dims = image.shape().to_vector();
  std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  constexpr dnnl_format_tag_t kTags[] = {dnnl_nwc, dnnl_nhwc, dnnl_ndhwc};
  return onednn::layout(dims, image.dtype(), kTags[dims.size() - 3]);
}

/// The weights as [groups, outputs, inputs, taps...], without the first if there is one group.
std::pair<Shape, Shape> weight_dims_and_strides(bp::Node node) {
  Shape dims = node.input(1).shape().to_vector();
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

}  // namespace

Window window_of(bp::Node node, bp::Value weights) {
  const Shape x = node.input(0).shape().to_vector();
  const Shape y = node.output(0).shape().to_vector();
  const Shape kernel(weights.shape().begin() + 2, weights.shape().end());
  if (!is_transposed(node)) return {node, x, y, kernel};
  Window window(node, y, x, kernel);
  const std::string_view mode = node.get_string("auto_pad");
  const bool derived = !node.get_ints("output_shape").empty() || mode.starts_with("SAME");
  const auto extra = node.get_ints("output_padding");
  for (size_t i = 0; i < kernel.size(); ++i) {
    Slide& axis = window.axes[Window::kMaxAxes - kernel.size() + i];
    const int64_t excess = ((axis.out - 1) * axis.stride) + axis.span() - axis.in;
    const int64_t total = std::max<int64_t>(0, excess + (extra.empty() ? 0 : extra[i]));
    if (derived) axis.before = mode == "SAME_UPPER" ? total / 2 : total - (total / 2);
    axis.after = excess - axis.before;
  }
  return window;
}

void GeneralConvolution::check(bp::Call& call) {
  if (call.num_nodes() == 1) Window::check(call);
}

GeneralConvolution::GeneralConvolution(bp::Call& call) {
  const Matcher matcher(call);
  const Convolution layer = match_convolution(matcher, 0).value();
  residual_ = layer.residual.value.index();
  y_ = layer.y.value.index();
  activation_ = layer.activation;
  const bp::Value residual = layer.residual.value;
  if (residual && residual != call.input(0) && residual != call.input(1)) {
    call.reuse(layer.y.value, residual);
  }
}

onednn::Primitive GeneralConvolution::make_primitive(const bp::Call& call, const Plan& plan,
                                                     const onednn::Layout& weights) const {
  const Window window = window_of(call, call.input(1));
  dnnl_dims_t strides = {};
  dnnl_dims_t gaps = {};
  dnnl_dims_t before = {};
  dnnl_dims_t after = {};
  for (int i = 0, count = call.input(0).rank() - 2; i < count; ++i) {
    const Slide& axis = window.axes[Window::kMaxAxes - count + i];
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
                       before, after, onednn::attributes(activation_, residual_ >= 0).get()),
                "do this convolution");
  return onednn::Primitive(description);
}

GeneralConvolution::Plan GeneralConvolution::specialize(bp::Call& call) const {
  const Machine& machine = machine_of(call);
  const bp::Value weights = call.input(1);
  const size_t size = call.output(0).size();
  if (call.value(y_).size() != size || (residual_ >= 0 && call.value(residual_).size() != size)) {
    bp::refuse("the sum after the convolution broadcasts");
  }
  if (!call.channels_last()) bp::refuse("the rank was not known while planning");
  if (call.input(0).size() == 0) bp::refuse("the input is empty");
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
  plan.scratch = call.reserve_scratch(plan.primitive.scratch_bytes());
  const void* constant = call.constant(weights);
  if (constant == nullptr) {
    plan.weights_scratch = call.reserve_scratch(onednn::bytes(plan.weights));
    return plan;
  }
  const std::string key = "onednn " + std::to_string(weights.raw().constant_id) + " " +
                          onednn::key(plan.stored) + onednn::key(plan.weights);
  plan.packed = machine.weights().share(key, onednn::bytes(plan.weights), [&](std::byte* to) {
    onednn::reorder(machine, plan.stored, constant, plan.weights, to);
  });
  return plan;
}

void GeneralConvolution::run(bp::Call& call, const Plan& plan) const {
  const Machine& machine = machine_of(call);
  void* weights = plan.packed ? plan.packed.get() : call.scratch(plan.weights_scratch);
  if (!plan.packed)
    onednn::reorder(machine, plan.stored, call.input(1).data(), plan.weights, weights);
  const bp::Value y = call.value(y_);
  const void* residual = call.value(residual_).data();
  if (residual != nullptr && residual != y.data()) std::memcpy(y.data(), residual, y.bytes());
  plan.primitive.run(machine,
                     {{DNNL_ARG_SRC, plan.x, call.input(0).data()},
                      {DNNL_ARG_WEIGHTS, plan.weights, weights},
                      {DNNL_ARG_BIAS, plan.bias, call.input(2).data()},
                      {DNNL_ARG_DST, plan.y, y.data()}},
                     call.scratch(plan.scratch));
}

}  // namespace backplane::cpu
