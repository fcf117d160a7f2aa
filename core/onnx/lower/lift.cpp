// Older forms of ONNX's own ops.
#include <algorithm>

#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// Before this opset, only the ops that mean the same as they do today are read.
constexpr int64_t kFirstFullOpset = 7;

Values keep(Builder& b, Node& node) { return b.add(std::move(node)); }

void set_input(Node& node, size_t position, ValueId value) {
  if (node.inputs.size() <= position) node.inputs.resize(position + 1, kAbsent);
  node.inputs[position] = value;
}

/// An empty list means the same as none, unless the attribute is `required`.
void ints_to_input(Builder& b, Node& node, const char* attribute, size_t position,
                   bool required = false) {
  if (required && !node.has(attribute) && node.input(position) == kAbsent) {
    fail(BP_INVALID, "it lacks the attribute ", attribute);
  }
  if (!node.has(attribute)) return;
  if (!std::holds_alternative<Ints>(node.attributes[attribute])) {
    fail(BP_INVALID, "its attribute ", attribute, " must hold integers");
  }
  const auto list = node.get_ints(attribute);
  if (required || !list.empty()) set_input(node, position, b.ints(list));
  node.attributes.erase(attribute);
}

void float_to_input(Builder& b, Node& node, const char* attribute, size_t position) {
  if (node.get_floats(attribute).size() != 1) return;
  set_input(node, position, b.scalar_like(node.get_float(attribute), node.input(0)));
  node.attributes.erase(attribute);
}

Values lift_axes(Builder& b, Node& node) {
  ints_to_input(b, node, "axes", 1, node.op == "Unsqueeze");
  return keep(b, node);
}

/// For the ops that once took integers too.
Values lift_integers(Builder& b, Node& node) {
  require_inputs(node, {0});
  const DType dtype = b.facts(node.inputs[0]).dtype;
  if (!contains(kIntegers, dtype)) return lift_axes(b, node);
  node.inputs[0] = b.cast(node.inputs[0], DType::f64);
  node.outputs.resize(1);
  return {b.cast(lift_axes(b, node)[0], dtype)};
}

Values lift_clip(Builder& b, Node& node) {
  float_to_input(b, node, "min", 1);
  float_to_input(b, node, "max", 2);
  return keep(b, node);
}

Values lift_pad(Builder& b, Node& node) {
  ints_to_input(b, node, "pads", 1, true);
  float_to_input(b, node, "value", 2);
  return keep(b, node);
}

Values lift_slice(Builder& b, Node& node) {
  ints_to_input(b, node, "starts", 1, true);
  ints_to_input(b, node, "ends", 2, true);
  ints_to_input(b, node, "axes", 3);
  return keep(b, node);
}

Values lift_split(Builder& b, Node& node) {
  ints_to_input(b, node, "split", 1);
  if (node.input(1) == kAbsent) set(node, {"num_outputs", node.outputs.size()});
  return keep(b, node);
}

Values lift_top_k(Builder& b, Node& node) {
  ints_to_input(b, node, "k", 1, true);
  return keep(b, node);
}

Values lift_reshape(Builder& b, Node& node) {
  ints_to_input(b, node, "shape", 1, true);
  return keep(b, node);
}

Values lift_dft(Builder& b, Node& node) {
  set_input(node, 2, b.index(node.get_int("axis", 1)));
  node.attributes.erase("axis");
  return keep(b, node);
}

Values lift_dropout(Builder& b, Node& node) {
  node.attributes.erase("ratio");
  return keep(b, node);
}

/// Until opset 10 the mask had the data's dtype.
Values lift_dropout_mask(Builder& b, Node& node) {
  Values outputs = lift_dropout(b, node);
  if (outputs.size() > 1 && outputs[1] != kAbsent) {
    outputs[1] = b.op("CastLike", {outputs[1], outputs[0]});
  }
  return outputs;
}

Values lift_grid_sample(Builder& b, Node& node) {
  if (node.get_string("mode") == "bilinear") set(node, {"mode", "linear"});
  if (node.get_string("mode") == "bicubic") set(node, {"mode", "cubic"});
  return keep(b, node);
}

Values lift_roi_align(Builder& b, Node& node) {
  set(node, {"coordinate_transformation_mode", "output_half_pixel"});
  return keep(b, node);
}

Values lift_hamming_window(Builder& b, Node& node) {
  set(node, {"alpha", 25.0F / 46});
  set(node, {"beta", 21.0F / 46});
  return keep(b, node);
}

Values lift_scatter(Builder& b, Node& node) {
  node.op = "ScatterElements";
  return keep(b, node);
}

/// Opset 18 had a scale and a bias for each group, not for each channel.
Values lift_group_norm(Builder& b, Node& node) {
  require_inputs(node, {0, 1, 2});
  const int64_t groups = node.get_int("num_groups");
  if (groups < 1) fail(BP_INVALID, "num_groups must be at least 1");
  const ValueId channels = b.op("Shape", {node.inputs[0]}, {{"start", 1}, {"end", 2}});
  const ValueId per_group = b.op("Div", {channels, b.ints({groups})});
  for (const size_t i : {1, 2}) {
    const ValueId column = b.reshape(node.inputs[i], b.ints({groups, 1}));
    node.inputs[i] = b.reshape(b.op("Expand", {column, per_group}), channels);
  }
  return keep(b, node);
}

/// Further outputs meant training, and `spatial=0` meant statistics for every activation.
Values lift_batch_norm(Builder& b, Node& node) {
  require_inputs(node, {0, 1, 2, 3, 4});
  const bool spatial = node.get_int("spatial", 1) != 0 || b.facts(node.inputs[1]).rank() == 1;
  node.attributes.erase("spatial");
  if (std::ranges::count(node.outputs, kAbsent) + 1 < std::ssize(node.outputs)) {
    fail(BP_UNSUPPORTED, "its training form is only read from opset 14 on");
  }
  node.outputs.resize(1);
  if (spatial) return keep(b, node);
  const ValueId shape = b.op("Shape", {node.inputs[0]});
  node.inputs[0] = b.op("Flatten", {node.inputs[0]});
  for (size_t i = 1; i < 5; ++i) node.inputs[i] = b.reshape(node.inputs[i], b.ints({-1}));
  return {b.reshape(keep(b, node)[0], shape)};
}

bool is_stored_empty(Builder& b, ValueId value) {
  if (value == kAbsent) return false;
  const ConstantPtr& data = b.graph()[value].data;
  return data && element_count(data->shape) == 0;
}

/// Opset 11 made exporters pass empty tensors for what they meant to leave out, and many still do.
Values lift_resize(Builder& b, Node& node) {
  constexpr const char* kMapping = "coordinate_transformation_mode";
  for (size_t i = 1; i < node.inputs.size(); ++i) {
    if (is_stored_empty(b, node.inputs[i])) node.inputs[i] = kAbsent;
  }
  if (node.input(3) != kAbsent) node.inputs[2] = kAbsent;
  if (node.get_string(kMapping) != "tf_crop_and_resize") set_input(node, 1, kAbsent);
  if (node.get_string(kMapping) == "tf_half_pixel_for_nn" &&
      node.get_string("mode", "nearest") == "nearest" &&
      node.get_string("nearest_mode") == "floor") {
    // It is half_pixel moved up by a half, and floor(x + 0.5) rounds halves up.
    set(node, {kMapping, "half_pixel"});
    set(node, {"nearest_mode", "round_prefer_ceil"});
  }
  return keep(b, node);
}

Values lift_upsample(Builder& b, Node& node) {
  if (node.has("scales")) {
    const auto scales = node.get_floats("scales");
    set_input(node, 1,
              b.constant(constant_from_bytes(DType::f32, {std::ssize(scales)}, scales.data())));
    node.attributes.erase("scales");
  }
  node.op = "Resize";
  node.inputs = {node.input(0), kAbsent, node.input(1)};
  if (node.get_string("mode") == "bilinear") set(node, {"mode", "linear"});
  set(node, {"coordinate_transformation_mode", "asymmetric"});
  set(node, {"nearest_mode", "floor"});
  return keep(b, node);
}

/// Opset 10 is Upsample, but `nearest` rounds up along the axes that shrink.
Values lift_first_resize(Builder& b, Node& node) {
  require_inputs(node, {0, 1});
  const ValueId scales = node.inputs[1];
  const auto known = b.facts(scales).reals;
  const bool grows = known && std::ranges::all_of(*known, [](double scale) { return scale >= 1; });
  if (!grows && node.get_string("mode", "nearest") == "nearest") {
    const ValueId one = b.scalar_like(1, scales);
    node.inputs[0] =
        b.op("Resize", {node.inputs[0], kAbsent, b.op("Min", {scales, one})},
             {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "ceil"}});
    node.inputs[1] = b.op("Max", {scales, one});
  }
  return lift_upsample(b, node);
}

Values refuse_early_form(Builder&, Node&) {
  fail(BP_UNSUPPORTED, "it meant something else before opset ", kFirstFullOpset,
       "; upgrade the file with onnx.version_converter");
}

/// Opsets 1 to 6 broadcast as today, unless they name an axis.
Values lift_early_broadcast(Builder& b, Node& node) {
  if (node.has("axis")) return refuse_early_form(b, node);
  node.attributes.erase("broadcast");
  return keep(b, node);
}

struct Lift {
  std::string_view op;
  int64_t before;  ///< The opset that replaced this form.
  Lowering lower;
};

constexpr int64_t kAlways = INT64_MAX;

/// The first row that fits is used.
constexpr Lift kLifts[] = {
    {"Add", 7, lift_early_broadcast},
    {"Affine", 10, lower_affine},
    {"And", 7, lift_early_broadcast},
    {"BatchNormalization", 14, lift_batch_norm},
    {"Cast", 6, refuse_early_form},
    {"Clip", 11, lift_clip},
    {"DFT", 20, lift_dft},
    {"Div", 7, lift_early_broadcast},
    {"Dropout", 10, lift_dropout_mask},
    {"Dropout", 12, lift_dropout},
    {"Equal", 7, lift_early_broadcast},
    {"Erf", 13, lift_integers},
    {"Gemm", 7, lift_early_broadcast},
    {"GlobalLpPool", 2, refuse_early_form},
    {"Greater", 7, lift_early_broadcast},
    {"GridSample", 20, lift_grid_sample},
    {"GroupNormalization", 21, lift_group_norm},
    {"HammingWindow", 29, lift_hamming_window},
    {"Hardmax", 13, lift_softmax},
    {"ImageScaler", 10, lower_image_scaler},
    {"Less", 7, lift_early_broadcast},
    {"LogSoftmax", 13, lift_softmax},
    {"LpPool", 2, refuse_early_form},
    {"Mul", 7, lift_early_broadcast},
    {"Or", 7, lift_early_broadcast},
    {"PRelu", 7, refuse_early_form},
    {"Pad", 2, refuse_early_form},
    {"Pad", 11, lift_pad},
    {"Pow", 7, lift_early_broadcast},
    {"ReduceL1", 18, lift_axes},
    {"ReduceL2", 18, lift_axes},
    {"ReduceLogSum", 28, lift_integers},
    {"ReduceLogSumExp", 28, lift_integers},
    {"ReduceMax", 18, lift_axes},
    {"ReduceMean", 18, lift_axes},
    {"ReduceMin", 18, lift_axes},
    {"ReduceProd", 18, lift_axes},
    {"ReduceSum", 13, lift_axes},
    {"ReduceSumSquare", 18, lift_axes},
    {"Reshape", 5, lift_reshape},
    {"Resize", 11, lift_first_resize},
    {"Resize", kAlways, lift_resize},
    {"RoiAlign", 16, lift_roi_align},
    {"Scan", 9, lower_batched_scan},
    {"Scan", kAlways, lower_scan},
    {"Scatter", kAlways, lift_scatter},
    {"Selu", 6, refuse_early_form},
    {"SequenceMap", kAlways, lower_sequence_map},
    {"SimplifiedLayerNormalization", kAlways, lower_simplified_layer_norm},
    {"Slice", 10, lift_slice},
    {"Softmax", 13, lift_softmax},
    {"Split", 18, lift_split},
    {"Squeeze", 13, lift_axes},
    {"Sub", 7, lift_early_broadcast},
    {"Tile", 6, refuse_early_form},
    {"TopK", 10, lift_top_k},
    {"Unsqueeze", 13, lift_axes},
    {"Upsample", 7, refuse_early_form},
    {"Upsample", kAlways, lift_upsample},
    {"Xor", 7, lift_early_broadcast},
};
static_assert(std::ranges::is_sorted(kLifts, {}, &Lift::op));

void drop_early_attributes(Builder& b, Node& node) {
  const bool has_modes = node.op == "BatchNormalization" || node.op == "Dropout";
  if (has_modes && node.get_int("is_test") == 0) refuse_early_form(b, node);
  if (node.op == "Concat" && !node.has("axis")) set(node, {"axis", 1});
  for (const char* hint : {"consumed_inputs", "is_test", "output_sequence"}) {
    node.attributes.erase(hint);
  }
}

}  // namespace

/// These took all the dimensions from `axis` on as one.
Values lift_softmax(Builder& b, Node& node) {
  require_inputs(node, {0});
  const ValueId x = node.inputs[0];
  const int64_t axis = node.get_int("axis", 1);
  set(node, {"axis", -1});
  if (axis == -1) return keep(b, node);
  if (const int rank = b.facts(x).rank(); rank >= 0) {
    if (axis < -rank || axis >= rank) fail(BP_INVALID, "axis ", axis, " is outside rank ", rank);
    if (axis == rank - 1) return keep(b, node);
  }
  node.inputs[0] = b.op("Flatten", {x}, {{"axis", axis}});
  node.outputs.resize(1);
  const ValueId rows = keep(b, node)[0];
  return {b.reshape(rows, b.op("Shape", {x}))};
}

Values lift(Builder& b, Node& node, int64_t opset) {
  mend_quirks(b, node);
  if (opset < kFirstFullOpset) drop_early_attributes(b, node);
  for (const Lift& row : std::ranges::equal_range(kLifts, node.op, {}, &Lift::op)) {
    if (opset < row.before) return row.lower(b, node);
  }
  return keep(b, node);
}

}  // namespace bp::onnx
