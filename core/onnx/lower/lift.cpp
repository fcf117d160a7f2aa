// Older forms of ONNX's own ops.
#include <algorithm>

#include "graph/ops/rows.hpp"
#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// Before this opset, only the ops that mean the same as they do today are read.
constexpr int64_t kFirstFullOpset = 7;

void set_input(Node& node, size_t position, ValueId value) {
  if (node.inputs.size() <= position) node.inputs.resize(position + 1, kAbsent);
  node.inputs[position] = value;
}

/// An empty list means the same as none, unless the attribute is `required`.
void ints_to_input(Lowerer& b, Node& node, const char* attribute, size_t position,
                   bool required = false) {
  if (required && !node.has(attribute) && node.input(position) == kAbsent) {
    fail(BP_INVALID, "it lacks the attribute ", attribute);
  }
  if (!node.has(attribute)) return;
  if (!std::holds_alternative<Shape>(node.attributes[attribute])) {
    fail(BP_INVALID, "its attribute ", attribute, " must hold integers");
  }
  const auto list = node.get_ints(attribute);
  if (required || !list.empty()) set_input(node, position, b.list({list.begin(), list.end()}));
  node.attributes.erase(attribute);
}

void float_to_input(Lowerer& b, Node& node, const char* attribute, size_t position) {
  if (node.get_floats(attribute).size() != 1) return;
  set_input(node, position, b.scalar_like(node.get_float(attribute), node.input(0)));
  node.attributes.erase(attribute);
}

ValueIds lift_axes(Lowerer& b, Node& node) {
  ints_to_input(b, node, "axes", 1, node.op == "Unsqueeze");
  return keep(b, node);
}

/// For the ops that once took integers too.
ValueIds lift_integers(Lowerer& b, Node& node) {
  require_inputs(node, {0});
  const DType dtype = b.dtype(node.inputs[0]);
  if (!contains(kIntegers, dtype)) return lift_axes(b, node);
  node.inputs[0] = b.cast(node.inputs[0], DType::f64);
  node.outputs.resize(1);
  return {b.cast(lift_axes(b, node)[0], dtype)};
}

ValueIds lift_clip(Lowerer& b, Node& node) {
  float_to_input(b, node, "min", 1);
  float_to_input(b, node, "max", 2);
  return keep(b, node);
}

ValueIds lift_pad(Lowerer& b, Node& node) {
  ints_to_input(b, node, "pads", 1, true);
  float_to_input(b, node, "value", 2);
  return keep(b, node);
}

ValueIds lift_slice(Lowerer& b, Node& node) {
  ints_to_input(b, node, "starts", 1, true);
  ints_to_input(b, node, "ends", 2, true);
  ints_to_input(b, node, "axes", 3);
  return keep(b, node);
}

ValueIds lift_split(Lowerer& b, Node& node) {
  ints_to_input(b, node, "split", 1);
  if (node.input(1) == kAbsent) set(node, {"num_outputs", node.outputs.size()});
  return keep(b, node);
}

ValueIds lift_size(Lowerer& b, Node& node) {
  ints_to_input(b, node, node.op == "TopK" ? "k" : "shape", 1, true);
  return keep(b, node);
}

ValueIds lift_dft(Lowerer& b, Node& node) {
  set_input(node, 2, b.index(node.get_int("axis", 1)));
  node.attributes.erase("axis");
  return keep(b, node);
}

ValueIds lift_dropout(Lowerer& b, Node& node) {
  node.attributes.erase("ratio");
  return keep(b, node);
}

/// Until opset 10 the mask had the data's dtype.
ValueIds lift_dropout_mask(Lowerer& b, Node& node) {
  ValueIds outputs = lift_dropout(b, node);
  if (outputs.size() > 1 && outputs[1] != kAbsent) {
    outputs[1] = b.op("CastLike", {outputs[1], outputs[0]});
  }
  return outputs;
}

ValueIds lift_grid_sample(Lowerer& b, Node& node) {
  if (node.get_string("mode") == "bilinear") set(node, {"mode", "linear"});
  if (node.get_string("mode") == "bicubic") set(node, {"mode", "cubic"});
  return keep(b, node);
}

ValueIds lift_roi_align(Lowerer& b, Node& node) {
  return b.add(std::move(node), {{"coordinate_transformation_mode", "output_half_pixel"}});
}

ValueIds lift_hamming_window(Lowerer& b, Node& node) {
  return b.add(std::move(node), {{"alpha", 25.0F / 46}, {"beta", 21.0F / 46}});
}

ValueIds lift_scatter(Lowerer& b, Node& node) {
  node.op = "ScatterElements";
  return keep(b, node);
}

/// Opset 18 had a scale and a bias for each group, not for each channel.
ValueIds lift_group_norm(Lowerer& b, Node& node) {
  require_inputs(node, {0, 1, 2});
  const int64_t groups = node.get_int("num_groups");
  if (groups < 1) fail(BP_INVALID, "num_groups must be at least 1");
  const ValueId channels = b.op("Shape", {node.inputs[0]}, {{"start", 1}, {"end", 2}});
  const ValueId per_group = b.op("Div", {channels, b.list({groups})});
  for (const size_t i : {1, 2}) {
    const ValueId column = b.reshape_to(node.inputs[i], {b.list({groups, 1})});
    node.inputs[i] = b.reshape_to(b.op("Expand", {column, per_group}), {channels});
  }
  return keep(b, node);
}

/// Further outputs meant training, and `spatial=0` meant statistics for every activation.
ValueIds lift_batch_norm(Lowerer& b, Node& node) {
  require_inputs(node, {0, 1, 2, 3, 4});
  const bool spatial = node.get_int("spatial", 1) != 0 || b.rank(node.inputs[1]) == 1;
  node.attributes.erase("spatial");
  if (std::ranges::count(node.outputs, kAbsent) + 1 < std::ssize(node.outputs)) {
    fail(BP_UNSUPPORTED, "its training form is only read from opset 14 on");
  }
  node.outputs.resize(1);
  if (spatial) return keep(b, node);
  const ValueId shape = b.op("Shape", {node.inputs[0]});
  node.inputs[0] = b.op("Flatten", {node.inputs[0]});
  for (size_t i = 1; i < 5; ++i) node.inputs[i] = b.reshape_to(node.inputs[i], {b.list({-1})});
  return {b.reshape_to(keep(b, node)[0], {shape})};
}

bool is_stored_empty(Lowerer& b, ValueId value) {
  if (value == kAbsent) return false;
  const ConstantPtr& data = b.graph()[value].data;
  return data && element_count(data->shape) == 0;
}

/// Opset 11 made exporters pass empty tensors for what they meant to leave out, and many still do.
ValueIds lift_resize(Lowerer& b, Node& node) {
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

ValueIds lift_upsample(Lowerer& b, Node& node) {
  if (node.has("scales")) {
    const auto scales = node.get_floats("scales");
    set_input(node, 1,
              b.constant(constant_from_bytes(DType::f32, {std::ssize(scales)}, scales.data())));
    node.attributes.erase("scales");
  }
  node.op = "Resize";
  node.inputs = {node.input(0), kAbsent, node.input(1)};
  if (node.get_string("mode") == "bilinear") set(node, {"mode", "linear"});
  return b.add(std::move(node),
               {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}});
}

/// Opset 10 is Upsample, but `nearest` rounds up along the axes that shrink.
ValueIds lift_first_resize(Lowerer& b, Node& node) {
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

/// Softmax, LogSoftmax and Hardmax took all the dimensions from `axis` on as one.
ValueIds lift_softmax(Lowerer& b, Node& node) {
  require_inputs(node, {0});
  const ValueId x = node.inputs[0];
  const int64_t axis = node.get_int("axis", 1);
  set(node, {"axis", -1});
  if (axis == -1) return keep(b, node);
  if (const int rank = b.rank(x); rank >= 0) {
    if (axis < -rank || axis >= rank) fail(BP_INVALID, "axis ", axis, " is outside rank ", rank);
    if (axis == rank - 1) return keep(b, node);
  }
  node.inputs[0] = b.op("Flatten", {x}, {{"axis", axis}});
  node.outputs.resize(1);
  const ValueId rows = keep(b, node)[0];
  return {b.reshape_to(rows, {b.op("Shape", {x})})};
}

ValueIds refuse_early_form(Lowerer&, Node&) {
  fail(BP_UNSUPPORTED, "it meant something else before opset ", kFirstFullOpset,
       "; upgrade the file with onnx.version_converter");
}

/// Opsets 1 to 6 broadcast as today, unless they name an axis.
ValueIds lift_early_broadcast(Lowerer& b, Node& node) {
  if (node.has("axis")) return refuse_early_form(b, node);
  node.attributes.erase("broadcast");
  return keep(b, node);
}

struct Lift {
  int64_t before;  ///< The opset that replaced this form.
  std::string_view ops;
  Lowering lower;
};

constexpr int64_t kAlways = INT64_MAX;

/// The first row that fits is used.
constexpr Lift kLifts[] = {
    {2, "GlobalLpPool LpPool Pad", refuse_early_form},
    {5, "Reshape", lift_size},
    {6, "Cast Selu Tile", refuse_early_form},
    {7, "Add And Div Equal Gemm Greater Less Mul Or Pow Sub Xor", lift_early_broadcast},
    {7, "PRelu Upsample", refuse_early_form},
    {9, "Scan", lower_batched_scan},
    {10, "Dropout", lift_dropout_mask},
    {10, "TopK", lift_size},
    {10, "Slice", lift_slice},
    {10, "Affine", lower_affine},
    {10, "ImageScaler", lower_image_scaler},
    {11, "Clip", lift_clip},
    {11, "Resize", lift_first_resize},
    {11, "Pad", lift_pad},
    {12, "Dropout", lift_dropout},
    {13, "ReduceSum Squeeze Unsqueeze", lift_axes},
    {13, "Erf", lift_integers},
    {13, "Hardmax LogSoftmax Softmax", lift_softmax},
    {14, "BatchNormalization", lift_batch_norm},
    {16, "RoiAlign", lift_roi_align},
    {18, "ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare", lift_axes},
    {18, "Split", lift_split},
    {20, "DFT", lift_dft},
    {20, "GridSample", lift_grid_sample},
    {21, "GroupNormalization", lift_group_norm},
    {28, "ReduceLogSum ReduceLogSumExp", lift_integers},
    {29, "HammingWindow", lift_hamming_window},
    {kAlways, "Resize", lift_resize},
    {kAlways, "Scatter", lift_scatter},
    {kAlways, "Upsample", lift_upsample},
    {kAlways, "Scan", lower_scan},
    {kAlways, "SequenceMap", lower_sequence_map},
    {kAlways, "SimplifiedLayerNormalization", lower_simplified_layer_norm},
};
static_assert(std::ranges::is_sorted(kLifts, {}, &Lift::before));

void drop_early_attributes(Lowerer& b, Node& node) {
  const bool has_modes = node.op == "BatchNormalization" || node.op == "Dropout";
  if (has_modes && node.get_int("is_test") == 0) refuse_early_form(b, node);
  if (node.op == "Concat" && !node.has("axis")) set(node, {"axis", 1});
  for (const char* hint : {"consumed_inputs", "is_test", "output_sequence"}) {
    node.attributes.erase(hint);
  }
}

}  // namespace

ValueIds lift(Lowerer& b, Node& node, int64_t opset) {
  mend_quirks(b, node);
  if (opset < kFirstFullOpset) drop_early_attributes(b, node);
  for (const Lift& row : kLifts) {
    if (opset < row.before && ops::has_word(row.ops, node.op)) return row.lower(b, node);
  }
  return keep(b, node);
}

}  // namespace bp::onnx
