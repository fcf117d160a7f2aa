#include "graph/ops/history.hpp"

#include <algorithm>
#include <utility>

#include "graph/ops/rows.hpp"

namespace bp {
namespace {

using ops::take;

bool reduces_last_axis(const Graph& graph, Node& node) {
  const int64_t axis = node.get_int("axis");
  return axis == -1 || axis == graph[node.inputs[0]].facts.rank() - 1;
}

bool has_one_scale(const Graph& graph, Node& node) {
  const auto& shape = graph[node.inputs[1]].facts.shape;
  node.attributes.erase("axis");
  return shape && product(*shape) == 1;
}

bool ignores_noop(const Graph& graph, Node& node) {
  if (node.input(1) == kAbsent) return true;
  const auto& axes = graph[node.inputs[1]].facts.ints;
  if (axes && !axes->empty()) node.attributes.erase("noop_with_empty_axes");
  return true;
}

bool splits_evenly(const Graph& graph, Node& node) {
  if (node.attributes.erase("num_outputs") == 0) return true;
  const auto& shape = graph[node.inputs[0]].facts.shape;
  const int64_t axis = node.get_int("axis");
  return shape &&
         exact_div((axis < 0 ? shape->end() : shape->begin())[axis], std::ssize(node.outputs));
}

bool samples_images(const Graph& graph, Node& node) {
  const std::string mode(node.get_string("mode"));
  if (mode != "nearest") node.attributes["mode"] = std::vector{"bi" + mode};
  return graph[node.inputs[0]].facts.rank() == 4;
}

bool has_a_channel_in_each_group(const Graph& graph, Node& node) {
  return graph[node.inputs[1]].facts.shape == Dims{node.get_int("num_groups")};
}

bool masks_every_key(const Graph& graph, Node& node) {
  if (node.input(3) == kAbsent) return true;
  const auto extent = [&](size_t input, int from_end) {
    if (node.input(input) == kAbsent) return Dim(0);
    const Facts& facts = graph[node.inputs[input]].facts;
    return facts.rank() < from_end ? Dim::symbol() : facts.shape->end()[-from_end];
  };
  return extent(3, 1) == extent(1, 2) + extent(4, 2);
}

bool has_integers_or_fmod(const Graph& graph, Node& node) {
  return node.get_int("fmod") != 0 || !contains(kFloats, graph[node.inputs[0]].facts.dtype);
}

bool has_a_matrix(const Graph& graph, Node& node) {
  return graph[node.inputs[0]].facts.rank() == 2;
}

// The old behaviour of these two is not the new default.
bool aligns_outputs(const Graph& /*graph*/, Node& node) {
  const auto mode = node.attributes.extract("coordinate_transformation_mode");
  return mode.mapped() == Attribute(std::vector<std::string>{"output_half_pixel"});
}

bool has_exact_coefficients(const Graph& /*graph*/, Node& node) {
  const bool exact = node.get_float("alpha") == 25.0F / 46 && node.get_float("beta") == 21.0F / 46;
  return exact && node.attributes.erase("alpha") + node.attributes.erase("beta") > 0;
}

// An input of these two has a default, which the attribute must state.
bool states_ratio(const Graph& /*graph*/, Node& node) {
  node.attributes["ratio"] = std::vector{0.5F};
  return true;
}

bool states_axis(const Graph& /*graph*/, Node& node) {
  node.attributes["axis"] = Shape{-2};
  return true;
}

struct Change {
  int32_t opset;
  const char* ops;
  /// What the ops gained:
  ///
  ///     form                the op itself, or a form that no earlier one can stand for
  ///     attribute:NAME      whose default is the earlier behaviour
  ///     choice:NAME=VALUE
  ///     input:N  output:N
  ///     moved:NAME=N        input N, in place of an attribute
  ///     dtypes:TU=SET       for these of today's type variables; any row may claim bf16
  ///     variable:U=T        a type variable, which was the same as another or was a fixed dtype
  const char* gains = "form";
  /// For a change of meaning: whether the earlier form means the same, once this has adjusted it.
  bool (*fits)(const Graph&, Node&) = nullptr;
};

/// By opset, with one row for an op in each. Forms that were replaced by opset 11 are left out:
/// most took no negative indices, which only the data can tell. tests/core/ops/test_op_table.py
/// holds this against ONNX's schemas.
constexpr Change kChanges[] = {
    {2, "GlobalLpPool"},
    {6,
     "Abs Ceil Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log Neg Reciprocal Relu "
     "Selu Sigmoid Sqrt Tanh Tile"},
    {7, "Acos Add And Asin Atan Cos Div GRU LSTM Mul Multinomial Or Pow RNN Sin Sub Tan Xor"},
    {8, "Expand Max Mean Min Sum"},
    {9,
     "Acosh Asinh Atanh BatchNormalization Cast ConstantOfShape Cosh Erf EyeLike Greater IsNaN "
     "Less MatMul MeanVarianceNormalization NonZero PRelu Shrink Sign Sinh TfIdfVectorizer Where"},
    {10,
     "ConvInteger DequantizeLinear Dropout IsInf MatMulInteger Mod QLinearConv QLinearMatMul "
     "QuantizeLinear ReverseSequence RoiAlign ThresholdedRelu"},
    {11,
     "ArgMax ArgMin AveragePool BitShift Clip Compress Concat Conv ConvTranspose CumSum "
     "DepthToSpace Det DynamicQuantizeLinear Equal Gather GatherElements GatherND Gemm Hardmax "
     "LogSoftmax LpPool MaxPool MaxUnpool NonMaxSuppression OneHot Pad Range ReduceL1 ReduceL2 "
     "ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare Round ScatterElements ScatterND Slice Softmax Split TopK Unique"},
    {12,
     "Celu Einsum GreaterOrEqual LessOrEqual NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss"},
    {12, "ArgMax ArgMin", "attribute:select_last_index"},
    {12, "Clip Max Min", "dtypes:T=int"},
    {12, "Dropout", "attribute:seed moved:ratio=1 input:2 variable:U=f32", states_ratio},
    {12, "GatherND", "attribute:batch_dims"},
    {12, "MaxPool ReduceMax ReduceMin", "dtypes:T=byte"},
    {12, "Pow", "dtypes:T=index variable:U=T"},
    {13, "Resize"},
    {13, "DequantizeLinear QuantizeLinear", "attribute:axis", has_one_scale},
    {13, "Hardmax LogSoftmax Softmax", "", reduces_last_axis},
    {13, "Pad", "dtypes:T=bool"},
    {13, "ReduceSum", "attribute:noop_with_empty_axes moved:axes=1", ignores_noop},
    {13, "Split", "moved:split=1"},
    {14, "HardSwish Trilu"},
    {14, "Add Div Mul Sub", "dtypes:T=byte|i16|u16"},
    {14, "BatchNormalization", "attribute:training_mode variable:V=T"},
    {14, "CumSum", "dtypes:T=f16"},
    {14, "GRU LSTM RNN", "attribute:layout"},
    {14, "Relu", "dtypes:T=signed"},
    {15, "Bernoulli"},
    {15, "BatchNormalization", "variable:U=T"},
    {16, "GridSample"},
    {16, "RoiAlign", "attribute:coordinate_transformation_mode", aligns_outputs},
    {16, "ScatterElements ScatterND", "attribute:reduction"},
    {17, "BlackmanWindow DFT HammingWindow HannWindow LayerNormalization MelWeightMatrix STFT"},
    {18, "BitwiseAnd BitwiseNot BitwiseOr BitwiseXor CenterCropPad Col2Im GroupNormalization Mish"},
    {18, "LpPool", "attribute:ceil_mode attribute:dilations"},
    {18, "Pad", "input:3"},
    {18,
     "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd "
     "ReduceSumSquare",
     "attribute:noop_with_empty_axes moved:axes=1", ignores_noop},
    {18, "Resize", "attribute:antialias attribute:axes attribute:keep_aspect_ratio_policy"},
    {18, "ScatterElements ScatterND", "choice:reduction=max choice:reduction=min"},
    {18, "Split", "attribute:num_outputs", splits_evenly},
    {19, "DeformConv"},
    {19, "AveragePool", "attribute:dilations"},
    {19, "Cast", "attribute:saturate dtypes:TU=float8"},
    {19, "DequantizeLinear", "dtypes:T=float8 variable:U=f32"},
    {19, "Pad", "choice:mode=wrap"},
    {19, "QuantizeLinear", "attribute:saturate dtypes:T=f16 dtypes:V=float8 variable:U=f32"},
    {19, "Resize", "choice:coordinate_transformation_mode=half_pixel_symmetric"},
    {20, "AffineGrid Gelu"},
    {20, "ConstantOfShape IsNaN", "dtypes:T=float8"},
    {20, "DFT", "moved:axis=2", states_axis},
    {20, "GridSample", "", samples_images},
    {20, "IsInf", "dtypes:T=f16|float8"},
    {20, "ReduceMax ReduceMin", "dtypes:T=bool"},
    {21, "Cast", "dtypes:TU=i4|u4"},
    {21, "ConstantOfShape", "dtypes:T=i4|u4"},
    {21, "DequantizeLinear", "attribute:block_size dtypes:T=i4|u4|i16|u16"},
    {21, "GroupNormalization", "attribute:stash_type", has_a_channel_in_each_group},
    {21, "Pad Transpose", "dtypes:T=float8|i4|u4"},
    {21, "QLinearMatMul", "dtypes:TVW=float8 variable:U=f32"},
    {21, "QuantizeLinear", "attribute:block_size attribute:output_dtype dtypes:V=i4|u4|i16|u16"},
    {22, "Dropout", "dtypes:TU=float8"},
    {23, "Attention RMSNormalization RotaryEmbedding"},
    {23, "Cast", "dtypes:TU=f4e2m1"},
    {23, "ConstantOfShape Pad Transpose", "dtypes:T=f4e2m1"},
    {23, "DequantizeLinear", "attribute:output_dtype dtypes:T=f4e2m1 variable:V=U"},
    {23, "QuantizeLinear", "attribute:precision dtypes:V=f4e2m1 variable:U=T"},
    {24, "Swish TensorScatter"},
    {24, "Attention", "input:6", masks_every_key},
    {24, "Cast", "attribute:round_mode dtypes:TU=f8e8m0"},
    {24, "ConstantOfShape Pad Transpose", "dtypes:T=f8e8m0"},
    {24, "DequantizeLinear QuantizeLinear", "dtypes:U=f8e8m0"},
    {25, "Attention", "attribute:left_window_size attribute:right_window_size"},
    {25, "Cast", "dtypes:TU=i2|u2"},
    {25, "ConstantOfShape DequantizeLinear Pad Transpose", "dtypes:T=i2|u2"},
    {25, "QuantizeLinear", "dtypes:V=i2|u2"},
    {26, "BitCast CumProd"},
    {27, "CausalConvWithState LinearAttention"},
    {27, "Range", "attribute:stash_type dtypes:T=f16"},
    {28, "SwiGLU"},
    {28, "BitShift", "dtypes:T=signed"},
    {28, "Cast", "dtypes:TU=float6"},
    {28, "Celu", "variable:T=f32"},
    {28, "DequantizeLinear", "dtypes:T=float6"},
    {28, "Mod", "", has_integers_or_fmod},
    {28, "QuantizeLinear", "dtypes:V=float6"},
    {28, "SpaceToDepth", "attribute:mode"},
    {29, "DequantizePacked Expm1 GeGLU GroupedMatMul Log1p LogCumSumExp Pack Unpack"},
    {29, "CausalConvWithState", "attribute:dilation"},
    {29, "GatherND", "variable:U=i64"},
    {29, "Gemm", "", has_a_matrix},
    {29, "HammingWindow", "attribute:alpha attribute:beta", has_exact_coefficients},
    {29, "LinearAttention", "attribute:v_num_heads output:2"},
    {29, "MeanVarianceNormalization", "attribute:epsilon"},
    {29, "ScatterElements", "choice:reduction=mean"},
    {29, "ScatterND", "choice:reduction=mean variable:U=i64"},
};
static_assert(std::ranges::is_sorted(kChanges, {}, &Change::opset));

/// One word of Change::gains, as "kind:key=value".
struct Gain {
  std::string_view kind, key, value;
};

/// Calls `visit(change, gains)` for each change to the op after `opset`, the latest first.
template <class Visit>
void each_change(std::string_view op, int32_t opset, const Visit& visit) {
  for (auto change = std::rbegin(kChanges); change != std::rend(kChanges) && change->opset > opset;
       ++change) {
    if (!ops::has_word(change->ops, op)) continue;
    std::vector<Gain> gains;
    for (std::string_view text = change->gains; !text.empty();) {
      std::string_view word = take(text, " ");
      gains.push_back({take(word, ":"), take(word, "="), word});
    }
    visit(*change, gains);
  }
}

bool remove_attribute(Node& node, const std::string& name) {
  const auto ones = [](int64_t number) { return number == 1; };
  const bool undilated = name == "dilations" && std::ranges::all_of(node.get_ints(name), ones);
  const auto given = node.attributes.extract(name);
  return !given || undilated ||
         given.mapped() ==
             std::ranges::find(node.def->attributes, name, &AttributeDef::name)->fallback;
}

/// Only a constant can become an attribute.
bool move_to_attribute(const Graph& graph, Node& node, const std::string& name, size_t input) {
  if (node.input(input) == kAbsent) return true;
  const Facts& facts = graph[std::exchange(node.inputs[input], kAbsent)].facts;
  if (facts.reals)
    node.attributes[name] = std::vector<float>(facts.reals->begin(), facts.reals->end());
  if (!facts.ints) return facts.reals.has_value();
  Shape numbers;
  for (const Dim& element : *facts.ints) numbers.push_back(element.value());
  if (!numbers.empty()) node.attributes[name] = numbers;
  return std::ranges::all_of(*facts.ints, &Dim::is_constant);
}

/// Empty if the node can do without the gain.
std::string undo(const Graph& graph, Node& node, const Gain& gain) {
  const auto& [kind, key, value] = gain;
  const std::string name(key);
  const auto index = [](std::string_view digit) { return static_cast<size_t>(digit[0] - '0'); };
  if (kind == "form") return "the op's present form";
  if (kind == "attribute" && !remove_attribute(node, name)) return "the attribute " + name;
  if (kind == "choice" && node.get_string(key) == value) return concat(key, "=", value);
  if (kind == "moved" && !move_to_attribute(graph, node, name, index(value)))
    return "variable " + name;
  if ((kind == "input" && node.input(index(key)) != kAbsent) ||
      (kind == "output" && node.output(index(key)) != kAbsent)) {
    return concat(kind, " ", key);
  }
  return {};
}

}  // namespace

std::string downgrade(const Graph& graph, Node& node, int32_t opset) {
  std::string obstacle;
  each_change(node.op, opset, [&](const Change& change, std::span<const Gain> gains) {
    if (!obstacle.empty()) return;
    if (change.fits != nullptr && !change.fits(graph, node)) obstacle = "what this node asks for";
    for (const Gain& gain : gains) {
      if (obstacle.empty()) obstacle = undo(graph, node, gain);
    }
    if (!obstacle.empty()) obstacle += concat(" came with opset ", change.opset);
  });
  while (!node.inputs.empty() && node.inputs.back() == kAbsent) node.inputs.pop_back();
  return obstacle;
}

std::vector<bp_dtypes> upgrade_dtypes(const OpDef& def, std::span<const bp_dtypes> sets,
                                      int32_t opset) {
  using ops::kVariables;
  std::vector<bp_dtypes> gained(def.variables.size());
  std::vector<std::string_view> was(def.variables.size());  // Empty for a variable that it had.
  each_change(def.name, opset, [&](const Change&, std::span<const Gain> gains) {
    for (const auto& [kind, key, value] : gains) {
      if (kind == "variable") was[kVariables.find(key)] = value;
      if (kind != "dtypes") continue;
      for (const char letter : key) gained[kVariables.find(letter)] |= ops::parse_dtypes(value);
    }
  });
  std::vector<bp_dtypes> result;
  for (size_t v = 0, next = 0; v < was.size() && (next < sets.size() || !was[v].empty()); ++v) {
    if (was[v].empty()) {
      // A set that loses every dtype must not read as T's.
      const bp_dtypes set = sets[next++];
      result.push_back(set == 0 ? 0 : (set & ~gained[v]) | bit(DType::unknown));
    } else if (const size_t other = kVariables.find(was[v]); other < v) {
      result.push_back(other == 0 ? 0 : result[other]);
    } else {
      result.push_back(ops::parse_dtypes(was[v]));
    }
  }
  return result;
}

}  // namespace bp
