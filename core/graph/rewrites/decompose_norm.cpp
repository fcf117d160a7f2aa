#include "graph/rewrites/decompositions.hpp"

namespace bp {
namespace {

ValueId reduce(Builder& builder, std::string_view op, ValueId value, const Shape& axes) {
  return builder.op(op, {value, builder.list(axes)});
}

ValueId root(Builder& builder, const Node& node, ValueId variance) {
  const ValueId epsilon = builder.scalar(builder.dtype(variance), node.get_float("epsilon"));
  return builder.op("Sqrt", {builder.op("Add", {variance, epsilon})});
}

struct Standardised {
  ValueId value;
  ValueId mean;
  ValueId deviation;
};

Standardised standardise(Builder& builder, const Node& node, ValueId input, const Shape& axes) {
  ValueId x = widened(builder, input);
  ValueId mean = kAbsent;
  if (node.op != "RMSNormalization") {
    mean = reduce(builder, "ReduceMean", x, axes);
    x = builder.op("Sub", {x, mean});
  }
  const ValueId deviation =
      root(builder, node, reduce(builder, "ReduceMean", builder.op("Mul", {x, x}), axes));
  return {builder.op("Div", {x, deviation}), mean, deviation};
}

/// A list by channel, in the dtype of `x`, and shaped to broadcast against the node's input.
ValueId spread(Builder& builder, const Node& node, ValueId x, ValueId list) {
  Shape shape(builder.rank(node.inputs[0]) - 1, 1);
  shape[0] = -1;
  return builder.op("Reshape", {builder.cast(list, builder.dtype(x)), builder.list(shape)});
}

/// x * scale + shift, where both are lists by channel, in the dtype of the node's input.
ValueId by_channel(Builder& builder, const Node& node, ValueId x, ValueId scale, ValueId shift) {
  const ValueId scaled = builder.op("Mul", {x, spread(builder, node, x, scale)});
  const ValueId result = builder.op("Add", {scaled, spread(builder, node, x, shift)});
  return builder.cast(result, builder.dtype(node.inputs[0]));
}

}  // namespace

ValueIds decompose_softmax(Builder& builder, const Node& node) {
  const Shape axis = {node.get_int("axis", -1)};
  const ValueId x = widened(builder, node.inputs[0]);
  const ValueId shifted = builder.op("Sub", {x, reduce(builder, "ReduceMax", x, axis)});
  const ValueId powers = builder.op("Exp", {shifted});
  const ValueId total = reduce(builder, "ReduceSum", powers, axis);
  const ValueId result = node.op == "Softmax"
                             ? builder.op("Div", {powers, total})
                             : builder.op("Sub", {shifted, builder.op("Log", {total})});
  return {builder.cast(result, builder.dtype(node.inputs[0]))};
}

ValueIds decompose_layer_norm(Builder& builder, const Node& node) {
  const int64_t axis = node.get_int("axis", -1);
  const int64_t rank = builder.rank(node.inputs[0]);
  if (axis >= 0 && rank <= axis) return {};
  const Shape axes = axis_range(axis < 0 ? axis : axis - rank, 0);
  const auto [value, mean, deviation] = standardise(builder, node, node.inputs[0], axes);
  const ValueId scale = node.inputs[1];
  ValueIds results = {builder.op("Mul", {builder.cast(value, builder.dtype(scale)), scale})};
  if (node.input(2) != kAbsent) results[0] = builder.op("Add", {results[0], node.inputs[2]});
  for (size_t i = 1; i < node.outputs.size(); ++i) {
    const ValueId statistic = i == 1 ? mean : builder.op("Reciprocal", {deviation});
    const ValueId output = node.outputs[i];
    results.push_back(output == kAbsent ? kAbsent : builder.cast(statistic, builder.dtype(output)));
  }
  return results;
}

ValueIds decompose_batch_norm(Builder& builder, const Node& node) {
  if (node.get_int("training_mode") != 0 || builder.rank(node.inputs[0]) < 2) return {};
  const ValueId x = widened(builder, node.inputs[0]);
  const auto input = [&](size_t i) { return builder.cast(node.inputs[i], builder.dtype(x)); };
  const ValueId scale = builder.op("Div", {input(1), root(builder, node, input(4))});
  // The mean comes off first: scaled with the rest, a large one would cancel every digit.
  const ValueId centred = builder.op("Sub", {x, spread(builder, node, x, node.inputs[3])});
  return {by_channel(builder, node, centred, scale, node.inputs[2])};
}

ValueIds decompose_group_norm(Builder& builder, const Node& node) {
  const ValueId x = node.inputs[0];
  if (builder.rank(x) < 2) return {};
  // Every extent is spelled out, since a -1 or a 0 would be ambiguous for an empty tensor.
  const ValueId groups = builder.list({node.get_int("num_groups")});
  ValueId size = builder.op("Div", {builder.extent(x, 1), groups});
  for (const int64_t axis : axis_range(2, builder.rank(x))) {
    size = builder.op("Mul", {size, builder.extent(x, axis)});
  }
  const ValueId grouped = builder.reshape_to(x, {builder.extent(x, 0), groups, size});
  const ValueId value = standardise(builder, node, grouped, {2}).value;
  const ValueId restored = builder.reshape_to(value, {builder.op("Shape", {x})});
  return {by_channel(builder, node, restored, node.inputs[1], node.inputs[2])};
}

ValueIds decompose_instance_norm(Builder& builder, const Node& node) {
  const Shape spatial = axis_range(2, builder.rank(node.inputs[0]));
  if (spatial.empty()) return {};
  const ValueId value = standardise(builder, node, node.inputs[0], spatial).value;
  return {by_channel(builder, node, value, node.inputs[1], node.inputs[2])};
}

ValueIds decompose_global_pool(Builder& builder, const Node& node) {
  const Shape spatial = axis_range(2, builder.rank(node.inputs[0]));
  if (spatial.empty()) return {};
  const char* op = node.op == "GlobalMaxPool" ? "ReduceMax" : "ReduceMean";
  return {reduce(builder, op, node.inputs[0], spatial)};
}

}  // namespace bp
