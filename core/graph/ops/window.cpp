// Ops that slide a window over spatial axes: convolution and pooling.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

/// A node's attributes for one spatial axis after another.
struct Window {
  Dims kernel;
  Shape strides;
  Shape dilations;
  Shape pads;  ///< All the beginnings, then all the ends. Zeros unless auto_pad is NOTSET.
  bool same = false;
  bool round_up = false;

  Window(const Inference& in, Dims extents)
      : kernel(std::move(extents)),
        strides(in.each_at_least("strides", kernel.size(), 1)),
        dilations(in.each_at_least("dilations", kernel.size(), 1)),
        pads(in.each_at_least("pads", 2 * kernel.size(), 0)) {
    const std::string_view auto_pad = in.node.get_string("auto_pad", "NOTSET");
    same = auto_pad.starts_with("SAME");
    round_up = auto_pad == "NOTSET" && in.flag("ceil_mode");
    if (auto_pad != "NOTSET") pads.assign(pads.size(), 0);
    if (in.node.has("kernel_shape")) {
      const Shape given = in.each_at_least("kernel_shape", kernel.size(), 1);
      for (size_t i = 0; i < given.size(); ++i) {
        kernel[i] = in.same(kernel[i], given[i], "the weights' dimension and kernel_shape");
      }
    }
    for (const Dim& extent : kernel) in.require(extent.highest() > 0, "the kernel is empty");
  }

  Dim reach(size_t i) const { return ((kernel[i] - 1) * dilations[i]) + 1; }
  int64_t padding(size_t i) const { return pads[i] + pads[i + kernel.size()]; }

  /// How many places the window takes along an axis; 0 or less if it does not fit.
  Dim count_places(size_t i, const Dim& extent) const {
    if (same) return ceil_div(extent, strides[i]);
    const Dim room = extent + padding(i) - reach(i);
    // Rounding up adds no window that would start in the end's padding.
    return round_up
               ? minimum(ceil_div(room, strides[i]) + 1, ceil_div(extent + pads[i], strides[i]))
               : floor_div(room, strides[i]) + 1;
  }

  std::string misfit(size_t i, const Dim& extent) const {
    return concat("a window of ", reach(i), " does not fit a dimension of ", extent, " with ",
                  padding(i), " of padding");
  }

  Dim places(size_t i, const Dim& extent) const {
    Dim count = count_places(i, extent);
    if (count.highest() <= 0 && (extent != 0 || count != 0)) fail(BP_INVALID, misfit(i, extent));
    return count;
  }

  /// As in ONNX Runtime, a pool's window takes one place if it overhangs by less than a stride, and
  /// none if by less than two.
  Dim pool_places(size_t i, const Dim& extent) const {
    Dim count = count_places(i, extent);
    if (count.highest() > 0) return count;
    if (extent.is_constant() && extent != 0) {
      const int64_t overhang = (reach(i) - padding(i) - extent).value();
      if (overhang < strides[i]) fail_irregular(kWideWindow, misfit(i, extent));
      if (overhang >= 2 * strides[i]) fail(BP_INVALID, misfit(i, extent));
    }
    return extent == 0 ? places(i, extent) : 0;
  }

  /// The shortest axis along which the window takes this many places.
  Dim covered(size_t i, const Dim& count) const {
    return ((count - 1) * strides[i]) + reach(i) - padding(i);
  }
};

Dims kernel_attribute(const Inference& in, size_t rank) {
  const Shape extents = in.each_at_least("kernel_shape", rank - 2, 1);
  return {extents.begin(), extents.end()};
}

void conv(Inference& in) { convolve(in, 1, 2); }

void conv_transpose(Inference& in) {
  Dims shape = in.shape_at_least(0, 3);
  const Dims& weights = in.shape(1, shape.size());
  const int64_t groups = in.at_least("group", 1);
  in.divide(in.same(shape[1], weights[0], "the input's channels and the weights'"), groups,
            "the number of input channels");
  shape[1] = weights[1] * groups;
  in.expect(2, {shape[1]});
  const size_t axes = shape.size() - 2;
  const Window window(in, part(weights, 2));
  const Shape extra = in.each_at_least("output_padding", axes, 0);
  if (in.node.get_ints("output_shape").size() == shape.size()) {
    fail_irregular(kWholeShape, "output_shape must hold only the spatial dimensions");
  }
  const Shape given = in.each_at_least("output_shape", axes, 0);
  for (size_t i = 0; i < axes; ++i) {
    Dim& dim = shape[i + 2];
    if (in.node.has("output_shape")) {
      dim = given[i];
    } else {
      dim = window.same ? dim * window.strides[i] : window.covered(i, dim) + extra[i];
    }
  }
  in.set(0, std::move(shape));
}

void deform_conv(Inference& in) {
  convolve(in, 1, 3);
  const int64_t groups = in.at_least("offset_group", 1);
  in.divide(in.shape(0)[1], groups, "the number of input channels");
  Dims shape = *in.output().shape;
  shape[1] = product(part(in.shape(1), 2)) * groups;
  in.expect(4, shape);
  shape[1] = shape[1] * (std::ssize(shape) - 2);
  in.expect(2, shape);
}

void causal_conv(Inference& in) {
  const Dims& x = in.shape(0, 3);
  const Dim& taps = in.shape(1, 3)[2];
  in.require(taps != 0, "the kernel is empty");
  in.expect(1, {x[1], 1, taps});
  in.expect(2, {x[1]});
  const Dims state{x[0], x[1], (taps - 1) * in.at_least("dilation", 1)};
  in.expect(3, state);
  in.set(0, x);
  in.set(1, state);
}

void pool(Inference& in) {
  if (in.node.has("p")) in.at_least("p", 1);
  Dims shape = in.shape_at_least(0, 3);
  const Window window(in, kernel_attribute(in, shape.size()));
  for (size_t i = 2; i < shape.size(); ++i) shape[i] = window.pool_places(i - 2, shape[i]);
  in.set(0, std::move(shape));
  if (in.num_outputs() > 1) in.output(1).shape = in.output(0).shape;
}

void global_pool(Inference& in) {
  if (in.node.has("p")) in.at_least("p", 1);
  Dims shape = in.shape_at_least(0, 2);
  for (size_t i = 2; i < shape.size(); ++i) shape[i] = 1;
  in.set(0, std::move(shape));
}

void max_unpool(Inference& in) {
  Dims shape = in.shape_at_least(0, 3);
  in.expect(1, shape);
  const Window window(in, kernel_attribute(in, shape.size()));
  const Dims given = in.has(2) ? in.list(2) : shape;
  in.require(given.size() == shape.size(), "output_shape is {}, and must have {} values", given,
             shape.size());
  for (size_t i = 0; i < shape.size(); ++i) {
    if (i < 2) {
      shape[i] = in.same(shape[i], given[i], "the input's and the output's leading dimensions");
    } else {
      shape[i] = in.has(2) ? given[i] : window.covered(i - 2, shape[i]);
    }
  }
  in.set(0, std::move(shape));
}

void col2im(Inference& in) {
  const Dims& x = in.shape(0, 3);
  const Dims image = in.list(1);
  const Window window(in, in.list(2));
  in.require(!image.empty() && image.size() == window.kernel.size(),
             "image_shape {} and block_shape {} must have the same axes", image, window.kernel);
  Dim blocks = 1;
  for (size_t i = 0; i < image.size(); ++i) blocks = blocks * window.places(i, image[i]);
  in.same(x[2], blocks, "the input's and the image's numbers of blocks");
  in.set(0, joined({x[0], in.divide(x[1], product(window.kernel), "dimension 1")}, image));
}

constexpr Row kRows[] = {
    {"Conv", "X:T W:T B:T? -> Y:T; T=float", BP_WINDOW "group:int=1 kernel_shape:ints",
     kHeavy | kSpatial, conv},
    {"ConvTranspose", "X:T W:T B:T? -> Y:T; T=float",
     BP_WINDOW "group:int=1 kernel_shape:ints output_padding:ints output_shape:ints",
     kHeavy | kSpatial, conv_transpose},
    {"DeformConv", "X:T W:T offset:T B:T? mask:T? -> Y:T; T=float",
     "dilations:ints pads:ints strides:ints group:int=1 kernel_shape:ints offset_group:int=1",
     kHeavy, deform_conv},
    {"CausalConvWithState",
     "input:T weight:T bias:T? past_state:T? -> output:T present_state:T; T=f32|half",
     "activation:string=none|silu|swish dilation:int=1", kHeavy, causal_conv},
    {"AveragePool", "X:T -> Y:T; T=float",
     BP_WINDOW "ceil_mode:flag=0 count_include_pad:flag=0 kernel_shape:ints!", kSpatial, pool},
    {"LpPool", "X:T -> Y:T; T=float", BP_WINDOW "ceil_mode:flag=0 kernel_shape:ints! p:int=2",
     kSpatial, pool},
    {"MaxPool", "X:T -> Y:T Indices:i64?; T=float|byte",
     BP_WINDOW "ceil_mode:flag=0 kernel_shape:ints! storage_order:flag=0", kSpatial, pool},
    {"GlobalAveragePool GlobalMaxPool", "X:T -> Y:T; T=float", "", kSpatial, global_pool},
    {"GlobalLpPool", "X:T -> Y:T; T=float", "p:int=2", kSpatial, global_pool},
    {"MaxUnpool", "X:T I:i64 output_shape:i64!? -> output:T; T=float",
     "kernel_shape:ints! pads:ints strides:ints", 0, max_unpool},
    {"Col2Im", "input:T image_shape:i64! block_shape:i64! -> output:T; T=plain",
     "dilations:ints pads:ints strides:ints", 0, col2im},
};

}  // namespace

void convolve(Inference& in, size_t weights, size_t bias) {
  const Dims& x = in.shape_at_least(0, 3);
  const Dims& w = in.shape(weights, x.size());
  const int64_t groups = in.at_least("group", 1);
  in.same(x[1], w[1] * groups, "the input's channels and the weights'");
  in.divide(w[0], groups, "the number of output channels");
  in.expect(bias, {w[0]});
  const Window window(in, part(w, 2));
  Dims shape = x;
  shape[1] = w[0];
  for (size_t i = 2; i < shape.size(); ++i) shape[i] = window.places(i - 2, shape[i]);
  in.set(0, std::move(shape));
}

std::span<const Row> window_rows() { return kRows; }

}  // namespace bp::ops
