#include <cmath>

#include "graph/rewrites/heads.hpp"

namespace bp {
namespace {

enum Input : size_t {
  kQueries,
  kKeys,
  kValues,
  kMask,
  kPastKeys,
  kPastValues,
  kKeyCounts,
  kProductMask
};

/// Repeats each head of keys or values for its group of query heads.
ValueId repeated(Builder& builder, ValueId value, int64_t group) {
  if (group == 1) return value;
  const ValueId apart = builder.unsqueeze(value, {2});
  const ValueId copies = builder.op("Expand", {apart, builder.list({group, 1, 1})});
  const ValueId heads = builder.op("Mul", {builder.extent(value, 1), builder.list({group})});
  return builder.reshape_to(copies, {builder.extent(value, 0), heads, builder.extent(value, 2),
                                     builder.extent(value, 3)});
}

/// [batch, 1, 1, 1]
ValueId key_counts(Builder& builder, const Node& node) {
  return builder.unsqueeze(node.input(kKeyCounts), {1, 2, 3});
}

/// The conditions on positions that a key must meet to be seen.
ValueIds position_limits(Builder& builder, const Node& node, ValueId queries, ValueId keys) {
  const ValueId key = positions(builder, keys, 2);
  ValueId query = builder.unsqueeze(positions(builder, queries, 2), {1});
  ValueIds limits;
  if (node.input(kPastKeys) != kAbsent) {
    query = builder.op("Add", {query, builder.extent(node.inputs[kPastKeys], 2)});
  } else if (node.input(kKeyCounts) != kAbsent) {
    const ValueId counts = key_counts(builder, node);
    query = builder.op("Add", {query, builder.op("Sub", {counts, builder.extent(queries, 2)})});
    limits.push_back(builder.op("Less", {key, counts}));
  }
  const auto within = [&](const char* test, int64_t offset) {
    limits.push_back(builder.op(test, {key, builder.op("Add", {query, builder.list({offset})})}));
  };
  const int64_t right = node.get_int("is_causal") != 0 ? 0 : node.get_int("right_window_size", -1);
  const int64_t left = node.get_int("left_window_size", -1);
  if (right >= 0) within("LessOrEqual", std::min(right, INT64_MAX / 2));
  if (left >= 0) within("GreaterOrEqual", -std::min(left, INT64_MAX / 2));
  return limits;
}

/// The mask, with keys that it is too short for hidden.
ValueId padded_mask(Builder& builder, ValueId mask, ValueId keys) {
  if (builder.rank(mask) == 0 || builder.dims(mask).back() == builder.dims(keys)[2]) return mask;
  const ValueId missing = builder.op("Sub", {builder.extent(keys, 2), builder.extent(mask, -1)});
  const DType dtype = builder.dtype(mask);
  return builder.op(
      "Pad", {mask, builder.concatenate({builder.list({0}), missing}),
              builder.scalar(dtype, dtype == DType::boolean ? 0 : -HUGE_VAL), builder.list({-1})});
}

/// The scores with the masks applied.
ValueId masked(Builder& builder, const Node& node, ValueId queries, ValueId keys, ValueId scores) {
  const auto keep = [&](ValueId where, double otherwise) {
    scores = builder.op("Where", {where, scores, builder.scalar(builder.dtype(scores), otherwise)});
  };
  if (node.input(kProductMask) != kAbsent)
    keep(builder.cast(node.inputs[kProductMask], DType::boolean), 0);
  if (const ValueId mask = node.input(kMask); mask != kAbsent) {
    if (builder.dtype(mask) == DType::boolean) {
      keep(padded_mask(builder, mask, keys), -HUGE_VAL);
    } else {
      // A finite f32 mask must not become a half's infinity.
      if (builder.dtype(mask) == DType::f32) scores = widened(builder, scores);
      const ValueId bias = builder.cast(mask, builder.dtype(scores));
      scores = builder.op("Add", {scores, padded_mask(builder, bias, keys)});
    }
  }
  for (const ValueId limit : position_limits(builder, node, queries, keys)) keep(limit, -HUGE_VAL);
  return scores;
}

ValueId weights_of(Builder& builder, const Node& node, ValueId scores) {
  const DType dtype = builder.dtype(scores);
  const DType precision = dtype_from_number(node.get_int("softmax_precision")).value_or(dtype);
  const ValueId weights = builder.op(
      "Softmax", {builder.cast(scores, contains(kFloats, precision) ? precision : dtype)});
  const auto zero_where = [&](ValueId condition) {
    return builder.op("Where", {condition, builder.scalar(builder.dtype(weights), 0), weights});
  };
  if (node.get_int("zero_if_nan") != 0) return zero_where(builder.op("IsNaN", {weights}));
  if (node.get_int("nan_if_hidden") != 0) return weights;
  const ValueId most = builder.op("ReduceMax", {scores, builder.list({-1})});
  return zero_where(builder.op("Equal", {most, builder.scalar(dtype, -HUGE_VAL)}));
}

/// Values past a row's length may hold anything, and a weight of 0 does not cancel NaN.
ValueId without_padding(Builder& builder, const Node& node, ValueId values) {
  if (node.input(kKeyCounts) == kAbsent) return values;
  const ValueId key = builder.unsqueeze(positions(builder, values, 2), {1});
  return builder.op("Where", {builder.op("Less", {key, key_counts(builder, node)}), values,
                              builder.scalar(builder.dtype(values), 0)});
}

/// The scores after each stage, in the order of `qk_matmul_output_mode`. The last are the weights.
ValueIds score_stages(Builder& builder, const Node& node, ValueId queries, ValueId keys) {
  const DType dtype = builder.dtype(queries);
  const auto size = static_cast<double>(builder.dims(queries)[3].value());
  const double scale = node.has("scale") ? node.get_float("scale") : 1 / std::sqrt(size);
  const ValueId scaled = builder.op("Mul", {queries, builder.scalar(dtype, scale)});
  const ValueId columns = builder.op("Transpose", {keys}, {{"perm", Shape{0, 1, 3, 2}}});
  const ValueId product = builder.op("MatMul", {scaled, columns});

  ValueId capped = product;
  if (node.get_float("softcap") > 0) {
    const ValueId cap = builder.scalar(dtype, node.get_float("softcap"));
    capped = builder.op("Mul", {builder.op("Tanh", {builder.op("Div", {product, cap})}), cap});
  }
  const ValueId biased = masked(builder, node, queries, keys, capped);
  return {product, capped, builder.cast(biased, dtype),
          builder.cast(weights_of(builder, node, biased), dtype)};
}

}  // namespace

ValueIds decompose_attention(Builder& builder, const Node& node) {
  for (const ValueId input : node.inputs) {
    if (input != kAbsent && builder.rank(input) < 0) return {};
  }
  const auto by_head = [&](Input input, std::string_view heads) {
    const ValueId value = node.inputs[input];
    if (builder.rank(value) == 4) return value;
    return swap_heads(builder, split_heads(builder, value, node.get_int(heads)));
  };
  const ValueId queries = by_head(kQueries, "q_num_heads");
  ValueId keys = by_head(kKeys, "kv_num_heads");
  ValueId values = by_head(kValues, "kv_num_heads");
  if (node.input(kPastKeys) != kAbsent) {
    keys = builder.concatenate({node.inputs[kPastKeys], keys}, 2);
    values = builder.concatenate({node.inputs[kPastValues], values}, 2);
  }
  const Dims dims = builder.dims(queries);
  const int64_t key_heads = builder.dims(keys)[1].value();
  const bool ungrouped = dims[1] == builder.dims(keys)[1];
  if (!ungrouped && (dims[1].value() < 1 || key_heads < 1)) return {};
  if (!node.has("scale") && dims[3].value() < 1) return {};
  const int64_t group = ungrouped ? 1 : dims[1].value() / key_heads;

  const ValueIds stages = score_stages(builder, node, queries, repeated(builder, keys, group));
  const ValueId weighed = builder.cast(
      repeated(builder, without_padding(builder, node, values), group), builder.dtype(queries));
  ValueId result = builder.op("MatMul", {stages.back(), weighed});
  if (builder.rank(node.inputs[kQueries]) == 3) {
    result = merge_heads(builder, swap_heads(builder, result));
  }
  const auto mode = static_cast<size_t>(node.get_int("qk_matmul_output_mode"));
  return {result, keys, values, mode < stages.size() ? stages[mode] : kAbsent};
}

ValueIds decompose_rotary(Builder& builder, const Node& node) {
  const ValueId input = node.inputs[0];
  const int rank = builder.rank(input);
  if (rank < 0) return {};
  const ValueId x = rank == 3 ? split_heads(builder, input, node.get_int("num_heads")) : input;
  const int64_t size = builder.dims(x)[3].value();
  const int64_t given = node.get_int("rotary_embedding_dim");
  const int64_t turned = given > 0 ? given : size;
  if (size < 1) return {};

  const auto table = [&](ValueId rows) {
    if (node.input(3) != kAbsent) rows = builder.op("Gather", {rows, node.inputs[3]});
    return builder.unsqueeze(rows, {rank == 3 ? 2 : 1});
  };
  const ValueId cos = table(node.inputs[1]);
  const ValueId sin = table(node.inputs[2]);
  const bool interleaved = node.get_int("interleaved") != 0;
  const int64_t step = interleaved ? 2 : 1;
  const ValueId a = builder.slice(x, 3, 0, interleaved ? turned : turned / 2, step);
  const ValueId b = builder.slice(x, 3, interleaved ? 1 : turned / 2, turned, step);
  ValueIds halves = {builder.op("Sub", {builder.op("Mul", {a, cos}), builder.op("Mul", {b, sin})}),
                     builder.op("Add", {builder.op("Mul", {a, sin}), builder.op("Mul", {b, cos})})};
  if (interleaved) {
    for (ValueId& half : halves) half = builder.unsqueeze(half, {4});
    halves = {builder.reshape_to(builder.concatenate(halves, 4),
                                 {builder.op("Shape", {x}, {{"end", 3}}), builder.list({turned})})};
  }
  if (turned < size) halves.push_back(builder.slice(x, 3, turned, size));
  const ValueId result = builder.concatenate(halves, 3);
  return {rank == 3 ? merge_heads(builder, result) : result};
}

}  // namespace bp
