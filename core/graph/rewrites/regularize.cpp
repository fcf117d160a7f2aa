// Each function below spells a node out so that it also runs in one irregular form. It gives the
// node's outputs, or nothing if that form cannot arise. Shapes are often unknown until a run, so
// the work is shape arithmetic, which folds away where they are known.
#include <algorithm>

#include "graph/builder.hpp"
#include "graph/inference.hpp"
#include "graph/irregular.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"

namespace bp {
namespace {

ValueId shape_of(Builder& b, ValueId x) { return b.op("Shape", {x}); }
/// As a list of one.
ValueId rank_of(Builder& b, ValueId x) { return shape_of(b, shape_of(b, x)); }
ValueId flat(Builder& b, ValueId x) { return b.op("Reshape", {x, b.list({-1})}); }
ValueId first_of(Builder& b, ValueId list, ValueId count) {
  return b.op("Slice", {list, b.list({0}), count});
}

void flatten_lists(Builder& b, Node& node) {
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    ValueId& input = node.inputs[i];
    if (input == kAbsent || b.rank(input) == 1) continue;
    const bool is_list = node.def->input(i).shape_input &&
                         (b.rank(input) != 0 || node.op == "Resize") && !is_table(b.dims(input));
    if (is_list || (node.op == "Compress" && i == 1)) input = flat(b, input);
  }
}

/// Those out of range stay so.
Shape distinct(std::span<const int64_t> axes, int64_t rank) {
  Shape found;
  for (const int64_t axis : axes) found.push_back(axis < -rank ? axis : from_front(axis, rank));
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

ValueIds distinct_axes(Builder& b, const Node& node) {
  const ValueId x = node.inputs[0];
  if (node.input(1) == kAbsent) return {};
  if (b.rank(x) == 0) return node.op == "Squeeze" ? ValueIds() : b.copy(node, {x});
  const std::optional<Shape> known = b.numbers(node.inputs[1]);
  if (known && b.rank(x) > 0) return b.copy(node, {x, b.list(distinct(*known, b.rank(x)))});

  ValueId axes = flat(b, node.inputs[1]);
  const ValueId rank = rank_of(b, x);
  if (b.dims(axes) != Dims{1}) {
    const ValueId wrapped = b.op("Add", {axes, rank});
    const ValueId from_back = b.op("Less", {axes, b.list({0})});
    const ValueId exists = b.op("GreaterOrEqual", {wrapped, b.list({0})});
    axes = b.op("Unique", {b.op("Where", {b.op("And", {from_back, exists}), wrapped, axes})});
  }
  if (b.rank(x) < 0) axes = first_of(b, axes, b.op("Mul", {rank, b.list({kMaxRank})}));
  return b.copy(node, {x, axes});
}

ValueIds search_a_list(Builder& b, const Node& node) {
  const ValueId x = node.inputs[0];
  if (b.rank(x) > 0) return {};
  const ValueId found = b.copy(node, {b.op("Expand", {x, b.list({1})})})[0];
  return {b.reshape_to(found, {first_of(b, shape_of(b, found), rank_of(b, x))})};
}

ValueIds tighten_axes(Builder& b, const Node& node) {
  if (node.op.starts_with("Reduce") || node.op == "Squeeze") return distinct_axes(b, node);
  if (is_one_of(node.op, {"ArgMax", "ArgMin"})) return search_a_list(b, node);
  const int rank = b.rank(node.inputs[0]);
  if (node.op != "MeanVarianceNormalization" || rank < 0) return {};
  return b.copy(node, node.inputs, {{"axes", distinct(node.get_ints("axes"), rank)}});
}

/// Gives each part that adds nothing the shape of the first that adds something, but for the axis.
ValueIds fit_parts(Builder& b, const Node& node, ValueIds parts) {
  const ValueId zero = b.list({0});
  const ValueId axis = b.list({node.get_int("axis")});
  const auto adds = [&](ValueId shape) {
    return b.op("Greater", {b.op("Gather", {shape, axis}), zero});
  };
  ValueId model = shape_of(b, parts[0]);
  for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
    const ValueId shape = shape_of(b, *part);
    model = b.op("Where", {adds(shape), shape, model});
  }
  const ValueId rank = b.op("Size", {model});
  const ValueId axes = b.op("Range", {b.scalar(DType::i64, 0), rank, b.scalar(DType::i64, 1)});
  const ValueId hollow =
      b.op("Where", {b.op("Equal", {axes, b.op("Mod", {axis, rank})}), zero, model});
  for (ValueId& part : parts) {
    const ValueId shape = shape_of(b, part);
    part = b.reshape_to(part, {b.op("Where", {adds(shape), shape, hollow})});
  }
  return b.copy(node, std::move(parts));
}

ValueIds skip_empty_parts(Builder& b, const Node& node) {
  if (node.op != "Concat") return {};
  ValueIds parts;
  std::optional<Dims> shared;
  bool alike = true;
  for (const ValueId input : node.inputs) {
    Dims beside = b.dims(input);
    const int64_t axis = from_front(node.get_int("axis"), std::ssize(beside));
    if (b.rank(input) < 0) {
      alike = false;
    } else if (axis < 0 || axis >= std::ssize(beside)) {
      return {};
    } else if (std::exchange(beside[axis], 0) == 0 && b.dtype(input) == b.dtype(node.inputs[0])) {
      continue;
    }
    alike = alike && beside == shared.value_or(beside);
    shared = std::move(beside);
    parts.push_back(input);
  }
  if (parts.empty()) parts = {node.inputs[0]};
  return alike ? b.copy(node, std::move(parts)) : fit_parts(b, node, std::move(parts));
}

ValueIds split_evenly(Builder& b, const Node& node) {
  if (node.op != "Split" || node.input(1) == kAbsent || b.dims(node.inputs[1]) != Dims{0})
    return {};
  return b.copy(node, {node.inputs[0]}, {{"num_outputs", std::ssize(node.outputs)}});
}

/// Beside a 0, the -1 is what it would be if every 0 were 1.
ValueIds close_target(Builder& b, const Node& node) {
  if (node.op != "Reshape" || node.get_int("allowzero") == 0) return {};
  const ValueId x = node.inputs[0];
  const ValueId target = node.inputs[1];
  const auto is = [&](ValueId list, int64_t number) {
    return b.op("Equal", {list, b.list({number})});
  };
  const auto size = [&](ValueId list) {
    return b.op("ReduceProd", {b.op("Max", {list, b.list({1})})});
  };
  const ValueId open = b.op("And", {is(target, -1), is(b.op("ReduceProd", {target}), 0)});
  const ValueId rest = b.op("Div", {size(shape_of(b, x)), size(target)});
  return b.copy(node, {x, b.op("Where", {open, rest, target})});
}

ValueIds widen_input(Builder& b, const Node& node) {
  if (node.op != "PRelu") return {};
  const ValueId slope = node.inputs[1];
  return b.copy(node, {b.op("Expand", {node.inputs[0], shape_of(b, slope)}), slope});
}

ValueIds scale_by_channel(Builder& b, const Node& node) {
  if (node.op != "GroupNormalization" || b.rank(node.inputs[0]) == 1) return {};
  const ValueId channels = b.extent(node.inputs[0], 1);
  const auto spread = [&](size_t i) { return b.op("Expand", {flat(b, node.inputs[i]), channels}); };
  return b.copy(node, {node.inputs[0], spread(1), spread(2)});
}

/// ONNX Runtime counts windows with a division that rounds towards zero. Rounding up gives all of
/// those, and perhaps one more, which is cut off.
ValueIds pool_past_the_end(Builder& b, const Node& node) {
  if (!is_one_of(node.op, {"AveragePool", "LpPool", "MaxPool"})) return {};
  const bool padded = node.get_string("auto_pad") == "NOTSET";
  if (padded ? node.get_int("ceil_mode") != 0 : node.get_string("auto_pad") != "VALID") return {};
  const auto at = [&](const char* attribute, size_t i, int64_t absent) {
    const auto values = node.get_ints(attribute);
    return i < values.size() ? std::clamp<int64_t>(values[i], absent, INT32_MAX) : absent;
  };
  const ValueId x = node.inputs[0];
  const size_t axes = node.get_ints("kernel_shape").size();
  Shape pads(2 * axes);
  for (size_t i = 0; padded && i < pads.size(); ++i) pads[i] = at("pads", i, 0);
  Shape slack;
  Shape strides;
  bool fits = b.dims(x).size() == axes + 2;
  for (size_t i = 0; i < axes; ++i) {
    const int64_t reach = ((at("kernel_shape", i, 1) - 1) * at("dilations", i, 1)) + 1;
    // Rounding up leaves out a window that lies wholly in the end's padding.
    if (pads[axes + i] >= reach) return {};
    slack.push_back(pads[i] + pads[axes + i] - reach);
    strides.push_back(at("strides", i, 1));
    fits = fits && (strides[i] == 1 || b.dims(x)[i + 2].lowest() + slack[i] >= 0);
  }
  if (fits) return {};

  Node rounded_up = node;
  if (!padded) rounded_up.attributes.erase("pads");
  ValueIds results = b.copy(rounded_up, {x}, {{"auto_pad", "NOTSET"}, {"ceil_mode", 1}});
  const ValueId room = b.op("Add", {b.op("Shape", {x}, {{"start", 2}}), b.list(slack)});
  const ValueId counts = b.op("Add", {b.op("Div", {room, b.list(strides)}), b.list({1})});
  const ValueId spatial = b.list(axis_range(2, 2 + std::ssize(slack)));
  for (ValueId& result : results) {
    if (result != kAbsent) result = b.op("Slice", {result, b.list(Shape(axes)), counts, spatial});
  }
  return results;
}

ValueIds keep_spatial_shape(Builder& b, const Node& node) {
  const auto shape = node.get_ints("output_shape");
  if (node.op != "ConvTranspose" || shape.size() < 3) return {};
  if (std::ssize(shape) != std::max(b.rank(node.inputs[0]), b.rank(node.inputs[1]))) return {};
  return b.copy(node, node.inputs, {{"output_shape", Shape(shape.begin() + 2, shape.end())}});
}

ValueIds keep_first_bins(Builder& b, const Node& node) {
  if (node.op != "STFT" || node.get_int("onesided") == 0) return {};
  const ValueId all = b.copy(node, node.inputs, {{"onesided", 0}})[0];
  const ValueId half = b.op("Div", {b.extent(all, 2), b.list({2})});
  return {b.op("Slice", {all, b.list({0}), b.op("Add", {half, b.list({1})}), b.list({2})})};
}

constexpr struct {
  Irregularity form;
  ValueIds (*spell_out)(Builder&, const Node&);
} kForms[] = {
    {kLooseAxes, tighten_axes},
    {kEmptyPart, skip_empty_parts},
    {kNoSizes, split_evenly},
    {kOpenTarget, close_target},
    {kWideSlope, widen_input},
    {kShapedScale, scale_by_channel},
    {kWideWindow, pool_past_the_end},
    {kWholeShape, keep_spatial_shape},
    {kComplexOneSided, keep_first_bins},
};

/// Infers facts as it goes, since those of the old graph may rest on an irregular node.
class Regularizer : public Builder {
 public:
  Regularizer(Graph& graph, uint32_t forms, const CustomRule& custom)
      : Builder(graph), forms_(forms), custom_(custom) {}

  void run() {
    for (Node& node : std::exchange(graph().nodes, {})) {
      stem_ = node.name;
      origins_ = node.origins;
      if (!node.bodies.empty()) enter_bodies(node);
      const bool plain = node.def != nullptr && !node.def->is(kControl) && !node.inputs.empty();
      if (!plain || !spell_out(node)) place(std::move(node));
    }
  }

 private:
  /// A node that is wrong in some other way is reported when the whole graph is inferred.
  void infer(Node& node) {
    try {
      infer_outputs(graph(), node, custom_);
    } catch (const Error& error) {
      if (error.status() != BP_INVALID) throw;
      for (const ValueId output : node.outputs) {
        if (output != kAbsent) graph()[output].facts = {};
      }
    }
  }

  ValueIds place(Node node) override {
    infer(node);
    node.origins = origins_;
    return graph().nodes.emplace_back(std::move(node)).outputs;
  }

  void enter_bodies(Node& node) {
    infer(node);
    for (Graph& body : node.bodies) {
      // Of a loop's carried values, only the ranks are sure to stay as they were inferred.
      for (size_t i = 2; i + node.captures < body.inputs.size(); ++i) {
        std::optional<Dims>& shape = body[body.inputs[i]].facts.shape;
        if (shape) shape = unknown_shape(shape->size());
      }
      Regularizer(body, forms_, custom_).run();
    }
  }

  bool spell_out(Node& node) {
    if ((forms_ & kShapedList) != 0) flatten_lists(*this, node);
    for (const auto& row : kForms) {
      const ValueIds results = (forms_ & row.form) != 0 ? row.spell_out(*this, node) : ValueIds();
      for (size_t i = 0; i < results.size(); ++i) {
        if (results[i] != kAbsent) pass_on(results[i], node.outputs[i]);
      }
      if (!results.empty()) return true;
    }
    return false;
  }

  void pass_on(ValueId result, ValueId output) {
    op("Identity", {result});
    Node& identity = graph().nodes.back();
    identity.outputs = {output};
    infer(identity);
  }

  uint32_t forms_;
  const CustomRule& custom_;
  std::vector<int32_t> origins_;
};

}  // namespace

void regularize(Graph& graph, uint32_t forms, const CustomRule& custom) {
  if (forms != 0) Regularizer(graph, forms, custom).run();
}

}  // namespace bp
