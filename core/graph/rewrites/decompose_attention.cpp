#include <cmath>

#include "graph/rewrites/decompositions.hpp"

namespace bp {
namespace {

enum Input : size_t { kQueries, kKeys, kValues, kMask, kPastKeys, kPastValues, kKeyCounts };

ValueId join(Builder& builder, ValueIds parts, int64_t axis = 0) {
  return builder.op("Concat", std::move(parts), {{"axis", axis}});
}

ValueId swap_heads(Builder& builder, ValueId value) {
  return builder.op("Transpose", {value}, {{"perm", Shape{0, 2, 1, 3}}});
}

/// [batch, length, heads * size] as [batch, length, heads, size].
ValueId split_heads(Builder& builder, ValueId value, int64_t heads) {
  const ValueId count = builder.list({heads});
  const ValueId size = builder.op("Div", {builder.extent(value, 2), count});
  return reshape(builder, value, {builder.extent(value, 0), builder.extent(value, 1), count, size});
}

ValueId merge_heads(Builder& builder, ValueId value) {
  const ValueId width = builder.op("Mul", {builder.extent(value, 2), builder.extent(value, 3)});
  return reshape(builder, value, {builder.extent(value, 0), builder.extent(value, 1), width});
}

/// Repeats each head of keys or values for its group of query heads.
ValueId repeated(Builder& builder, ValueId value, int64_t group) {
  if (group == 1) return value;
  const ValueId apart = builder.op("Unsqueeze", {value, builder.list({2})});
  const ValueId copies = builder.op("Expand", {apart, builder.list({group, 1, 1})});
  const ValueId heads = builder.op("Mul", {builder.extent(value, 1), builder.list({group})});
  return reshape(
      builder, copies,
      {builder.extent(value, 0), heads, builder.extent(value, 2), builder.extent(value, 3)});
}

/// 0, 1, ... along an axis of the value.
ValueId positions(Builder& builder, ValueId value, int64_t axis) {
  const ValueId count = builder.op("Squeeze", {builder.extent(value, axis)});
  return builder.op("Range", {builder.scalar(DType::i64, 0), count, builder.scalar(DType::i64, 1)});
}

/// The conditions on positions that a key must meet to be seen.
ValueIds position_limits(Builder& builder, const Node& node, ValueId queries, ValueId keys) {
  const ValueId key = positions(builder, keys, 2);
  ValueId query = builder.op("Unsqueeze", {positions(builder, queries, 2), builder.list({1})});
  ValueIds limits;
  if (node.input(kPastKeys) != kAbsent) {
    query = builder.op("Add", {query, builder.extent(node.inputs[kPastKeys], 2)});
  } else if (node.input(kKeyCounts) != kAbsent) {
    const ValueId counts =
        builder.op("Unsqueeze", {node.input(kKeyCounts), builder.list({1, 2, 3})});
    query = builder.op("Add", {query, builder.op("Sub", {counts, builder.extent(queries, 2)})});
    limits.push_back(builder.op("Less", {key, counts}));
  }
  const ValueId ahead = builder.op("Sub", {key, query});
  const int64_t right = node.get_int("is_causal") != 0 ? 0 : node.get_int("right_window_size", -1);
  const int64_t left = node.get_int("left_window_size", -1);
  if (right >= 0) limits.push_back(builder.op("LessOrEqual", {ahead, builder.list({right})}));
  if (left >= 0) limits.push_back(builder.op("GreaterOrEqual", {ahead, builder.list({-left})}));
  return limits;
}

/// The mask, with keys that it is too short for hidden.
ValueId padded_mask(Builder& builder, ValueId mask, ValueId keys) {
  if (builder.rank(mask) == 0 || builder.dims(mask).back() == builder.dims(keys)[2]) return mask;
  const ValueId missing = builder.op("Sub", {builder.extent(keys, 2), builder.extent(mask, -1)});
  const DType dtype = builder.dtype(mask);
  return builder.op(
      "Pad", {mask, join(builder, {builder.list({0}), missing}),
              builder.scalar(dtype, dtype == DType::boolean ? 0 : -HUGE_VAL), builder.list({-1})});
}

/// All that is added to the scores; kAbsent if nothing is.
ValueId bias(Builder& builder, const Node& node, ValueId queries, ValueId keys) {
  const DType dtype = builder.dtype(queries);
  ValueIds limits = position_limits(builder, node, queries, keys);
  ValueId sum = kAbsent;
  if (node.input(kMask) != kAbsent) {
    const ValueId mask = node.inputs[kMask];
    if (builder.dtype(mask) == DType::boolean) {
      limits.push_back(padded_mask(builder, mask, keys));
    } else {
      sum = padded_mask(builder, builder.cast(mask, dtype), keys);
    }
  }
  for (const ValueId limit : limits) {
    const ValueId kept = sum == kAbsent ? builder.scalar(dtype, 0) : sum;
    sum = builder.op("Where", {limit, kept, builder.scalar(dtype, -HUGE_VAL)});
  }
  return sum;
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
  const ValueId added = bias(builder, node, queries, keys);
  const ValueId biased = added == kAbsent ? capped : builder.op("Add", {capped, added});

  const DType precision = dtype_from_number(node.get_int("softmax_precision")).value_or(dtype);
  const ValueId softmax = builder.op(
      "Softmax", {builder.cast(biased, contains(kFloats, precision) ? precision : dtype)});
  ValueId weights = builder.cast(softmax, dtype);
  if (added != kAbsent) {
    // A row in which every key is hidden gives zeros.
    const ValueId most =
        builder.rank(added) == 0 ? added : builder.op("ReduceMax", {added, builder.list({-1})});
    const ValueId hidden = builder.op("Equal", {most, builder.scalar(dtype, -HUGE_VAL)});
    weights = builder.op("Where", {hidden, builder.scalar(dtype, 0), weights});
  }
  return {product, capped, biased, weights};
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
    keys = join(builder, {node.inputs[kPastKeys], keys}, 2);
    values = join(builder, {node.inputs[kPastValues], values}, 2);
  }
  const Dims dims = builder.dims(queries);
  const int64_t key_heads = builder.dims(keys)[1].value();
  const bool ungrouped = dims[1] == builder.dims(keys)[1];
  if (!ungrouped && (dims[1].value() < 1 || key_heads < 1)) return {};
  if (!node.has("scale") && dims[3].value() < 1) return {};
  const int64_t group = ungrouped ? 1 : dims[1].value() / key_heads;

  const ValueIds stages = score_stages(builder, node, queries, repeated(builder, keys, group));
  const ValueId weighed = builder.cast(repeated(builder, values, group), builder.dtype(queries));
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
    return builder.op("Unsqueeze", {rows, builder.list({rank == 3 ? 2 : 1})});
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
    for (ValueId& half : halves) half = builder.op("Unsqueeze", {half, builder.list({4})});
    halves = {reshape(builder, join(builder, halves, 4),
                      {builder.op("Shape", {x}, {{"end", int64_t{3}}}), builder.list({turned})})};
  }
  if (turned < size) halves.push_back(builder.slice(x, 3, turned, size));
  const ValueId result = halves.size() == 1 ? halves[0] : join(builder, halves, 3);
  return {rank == 3 ? merge_heads(builder, result) : result};
}

}  // namespace bp
