// ONNX Runtime's attention ops, as Attention, GroupQueryAttention and RotaryEmbedding.
#include <algorithm>

#include "graph/op_table.hpp"
#include "onnx/lower/lowering.hpp"

namespace bp::onnx {
namespace {

/// The inputs of ONNX's Attention.
struct Operands {
  ValueId q = kAbsent, k = kAbsent, v = kAbsent;
  ValueId mask = kAbsent, past_k = kAbsent, past_v = kAbsent;
};

int64_t head_count(const Node& node, std::string_view attribute = "num_heads") {
  const int64_t heads = node.get_int(attribute);
  if (heads < 1 || heads > INT32_MAX) fail(BP_INVALID, attribute, " is ", heads);
  return heads;
}

/// [batch, length, heads * size] to [batch, heads, length, size].
ValueId split_heads(Lowerer& b, ValueId x, int64_t heads) {
  const int64_t size = b.fixed_extent(x, 2, "query, key or value") / heads;
  return b.op("Transpose", {b.op("Reshape", {x, b.list({0, 0, heads, size})})},
              {{"perm", Shape{0, 2, 1, 3}}});
}

/// [batch, length, heads, size] to [batch, length, heads * size].
ValueId join_last_two(Lowerer& b, ValueId x) { return b.op("Reshape", {x, b.list({0, 0, -1})}); }

ValueId merge_heads(Lowerer& b, ValueId x) {
  return join_last_two(b, b.op("Transpose", {x}, {{"perm", Shape{0, 2, 1, 3}}}));
}

/// Which keys count, from a length for each row of the batch and, after those, perhaps a start.
ValueId keys_within(Lowerer& b, ValueId bounds, const Operands& in, int key_axis) {
  ValueId total = b.dimension(in.k, key_axis);
  if (in.past_k != kAbsent) total = b.plus(total, b.dimension(in.past_k, 2));
  const ValueId keys = b.range(total);
  const Dims query = b.facts(in.q).shape.value_or(Dims());
  const bool ends_only = !query.empty() && (*b.facts(bounds).shape)[0] == query[0];
  const ValueId wide = b.cast(bounds, DType::i64);
  if (ends_only) return b.op("Less", {keys, b.unsqueeze(wide, {1, 2, 3})});
  // Padding with zeros to twice the batch gives starts to a list that has only ends.
  const ValueId batch = b.op("Shape", {in.q}, {{"end", 1}});
  const ValueId missing = b.op("Sub", {b.plus(batch, batch), b.op("Shape", {wide})});
  const ValueId padded = b.op("Pad", {wide, b.concatenate({b.list({0}), missing})});
  const ValueId pairs = b.op("Reshape", {padded, b.list({2, -1, 1, 1, 1})});
  return b.op("And", {b.op("Less", {keys, b.op("Gather", {pairs, b.index(0)})}),
                      b.op("GreaterOrEqual", {keys, b.op("Gather", {pairs, b.index(1)})})});
}

/// The sum of `bias` and a padding mask. The mask is additive and not bool, because these ops give
/// a wholly masked row the usual weights where ONNX's gives zeros.
ValueId additive_mask(Lowerer& b, const Node& node, ValueId mask, ValueId bias, const Operands& in,
                      int key_axis = 1) {
  if (mask == kAbsent) return bias;
  const int rank = b.fixed_rank(mask, "mask");
  if (rank < 1 || rank > 3) fail(BP_UNSUPPORTED, "a mask of rank ", rank, " is not supported");
  ValueId visible = kAbsent;
  if (rank == 1) {
    visible = keys_within(b, mask, in, key_axis);
  } else {
    visible = b.op("Greater", {mask, b.scalar_like(0, mask)});
    visible = rank == 2 ? b.unsqueeze(visible, {1, 2}) : b.unsqueeze(visible, {1});
  }
  const ValueId filter = b.scalar_like(node.get_float("mask_filter_value", -10000), in.q);
  return b.plus(b.op("Where", {visible, b.scalar_like(0, in.q), filter}), bias);
}

/// The result, and the present keys and values if `present`. `heads` is 0 for 4-D operands.
ValueIds attend(Lowerer& b, const Node& node, const Operands& in, int64_t heads, bool present) {
  const ValueIds inputs = {in.q, in.k, in.v, in.mask, in.past_k, in.past_v};
  Node attention = make_node("Attention", inputs, present ? 3 : 1, node.name);
  if (heads > 0) {
    set(attention, {"q_num_heads", heads});
    set(attention, {"kv_num_heads", heads});
  }
  if (node.get_float("scale") != 0) set(attention, {"scale", node.get_float("scale")});
  return b.add(std::move(attention), {{"is_causal", node.get_int("unidirectional")}});
}

/// Cuts the last dimension into the parts for Q, K and V.
ValueIds split_qkv(Lowerer& b, const Node& node, ValueId x) {
  if (x == kAbsent) return {kAbsent, kAbsent, kAbsent};
  const auto sizes = node.get_ints("qkv_hidden_sizes");
  if (sizes.empty()) return b.ops(3, "Split", {x}, {{"axis", -1}, {"num_outputs", 3}});
  return b.ops(3, "Split", {x, b.list({sizes.begin(), sizes.end()})}, {{"axis", -1}});
}

/// For the ops whose past and present stack the keys on the values.
ValueIds attend_stacked(Lowerer& b, const Node& node, const ValueIds& qkv, ValueId mask,
                        ValueId bias, ValueId past) {
  Operands in{qkv[0], qkv[1], qkv[2]};
  if (past != kAbsent) {
    in.past_k = b.op("Gather", {past, b.index(0)});
    in.past_v = b.op("Gather", {past, b.index(1)});
  }
  in.mask = additive_mask(b, node, mask, bias, in);
  ValueIds out = attend(b, node, in, head_count(node), node.output(1) != kAbsent);
  if (out.size() == 1) return out;
  return {out[0], b.concatenate({b.unsqueeze(out[1], {0}), b.unsqueeze(out[2], {0})})};
}

ValueIds lower_attention(Lowerer& b, Node& node) {
  require_inputs(node, {0, 1});
  // Cutting the weights, which happens once, gives plugins the form that exporters write.
  ValueIds qkv = split_qkv(b, node, node.input(1));
  const ValueIds biases = split_qkv(b, node, node.input(2));
  for (size_t i = 0; i < qkv.size(); ++i) {
    qkv[i] = b.plus(b.op("MatMul", {node.input(0), qkv[i]}), biases[i]);
  }
  return attend_stacked(b, node, qkv, node.input(3), node.input(5), node.input(4));
}

ValueIds lower_quantized_attention(Lowerer& b, Node& node) {
  const ValueId product = integer_matmul(b, {node.input(0), node.input(3), node.input(6)},
                                         {node.input(1), node.input(4), node.input(7)});
  const ValueIds qkv = split_qkv(b, node, b.plus(product, node.input(2)));
  return attend_stacked(b, node, qkv, node.input(5), kAbsent, node.input(8));
}

/// Part `index` of [batch, length, heads, parts, size].
ValueId unpack(Lowerer& b, ValueId packed, int64_t index) {
  return join_last_two(b, b.op("Gather", {packed, b.index(index)}, {{"axis", 3}}));
}

/// The query, the key and the value, each with its part of the bias.
Operands multi_head_operands(Lowerer& b, const Node& node, bool keys_have_heads) {
  Operands in{node.input(0), node.input(1), node.input(2)};
  if (in.k == kAbsent) {
    in = {unpack(b, in.q, 0), unpack(b, in.q, 1), unpack(b, in.q, 2)};
  } else if (in.v == kAbsent) {
    in = {in.q, unpack(b, in.k, 0), unpack(b, in.k, 1)};
  }
  if (const ValueId bias = node.input(3); bias != kAbsent) {
    const int64_t width = b.fixed_extent(in.q, 2, "query");
    const auto part = [&](int64_t start, int64_t end) { return b.slice(bias, 0, start, end); };
    in.q = b.plus(in.q, part(0, width));
    if (!keys_have_heads) {
      const int64_t keys_end = std::min(width, kMaxElements) * 2;
      in.k = b.plus(in.k, part(width, keys_end));
      in.v = b.plus(in.v, part(keys_end, INT64_MAX));
    }
  }
  return in;
}

ValueIds lower_multi_head(Lowerer& b, Node& node) {
  require_inputs(node, {0});
  const int64_t heads = head_count(node);
  const bool keys_have_heads = node.input(1) != kAbsent && b.rank(node.input(1)) == 4;
  Operands in = multi_head_operands(b, node, keys_have_heads);
  in.past_k = node.input(6);
  in.past_v = node.input(7);
  in.mask = additive_mask(b, node, node.input(4), node.input(5), in, keys_have_heads ? 2 : 1);
  const bool present = node.output(1) != kAbsent || node.output(2) != kAbsent;
  if (!keys_have_heads) return attend(b, node, in, heads, present);
  in.q = split_heads(b, in.q, heads);
  ValueIds out = attend(b, node, in, 0, present);
  out[0] = merge_heads(b, out[0]);
  return out;
}

ValueIds lower_rotary(Lowerer& b, Node& node) {
  require_inputs(node, {0, 1, 2, 3});
  if (node.get_float("scale", 1) != 1) fail(BP_UNSUPPORTED, "a scale is not supported");
  const ValueId x = node.inputs[0];
  ValueId cos = node.inputs[2];
  ValueId sin = node.inputs[3];
  const int64_t half = b.fixed_extent(cos, 1, "cos_cache");
  if (const int64_t used = node.get_int("rotary_embedding_dim") / 2; used > 0 && used < half) {
    for (ValueId* table : {&cos, &sin}) *table = b.slice(*table, 1, 0, used);
  }
  const bool has_heads = b.fixed_rank(x, "input") == 4;
  int64_t heads = has_heads ? 0 : node.get_int("num_heads");
  if (!has_heads && heads == 0 && half > 0) heads = b.fixed_extent(x, 2, "input") / half / 2;
  const ValueId length = b.dimension(x, has_heads ? 2 : 1);
  ValueId positions = node.inputs[1];
  // A single number is the position of the first token.
  if (b.fixed_rank(positions, "position_ids") < 2) positions = b.plus(b.range(length), positions);
  const ValueId shape = b.concatenate({b.op("Shape", {x}, {{"end", 1}}), b.unsqueeze(length, {0})});
  positions = b.op("Expand", {positions, shape});
  const int64_t pairs = std::min(b.fixed_extent(cos, 1, "cos_cache"), kMaxElements);
  return {b.op("RotaryEmbedding", {x, cos, sin, positions},
               {{"interleaved", node.get_int("interleaved")},
                {"num_heads", heads},
                {"rotary_embedding_dim", 2 * pairs}})};
}

/// A cache of no tokens, for a GroupQueryAttention that has no past.
ValueId empty_cache(Lowerer& b, const Node& node) {
  const int64_t kv_heads = head_count(node, "kv_num_heads");
  const int64_t heads = head_count(node) + (node.input(1) == kAbsent ? 2 * kv_heads : 0);
  const int64_t size = b.fixed_extent(node.inputs[0], 2, "query") / heads;
  const ValueId batch = b.op("Shape", {node.inputs[0]}, {{"end", 1}});
  const ValueId shape = b.concatenate({batch, b.list({kv_heads, 0, size})});
  return b.op("Expand", {b.scalar_like(0, node.inputs[0]), shape});
}

ValueIds lower_group_query(Lowerer& b, Node& node) {
  enum : size_t { kPastKey = 3, kPastValue, kLastKey, kTotal };
  require_inputs(node, {0, kLastKey, kTotal});
  if (node.inputs[kPastKey] == kAbsent && node.inputs[kPastValue] == kAbsent)
    node.inputs[kPastKey] = node.inputs[kPastValue] = empty_cache(b, node);
  node.op = "GroupQueryAttention";
  node.outputs.assign(3, 0);
  const OpDef& def = *find_op(node.op);
  std::erase_if(node.attributes, [&](const auto& attribute) {
    return std::ranges::count(def.attributes, attribute.first, &AttributeDef::name) == 0;
  });
  return b.add(std::move(node));
}

#define BP_SELF_ATTENTION \
  "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional "

constexpr Contrib kOps[] = {
    {"Attention", lower_attention, 6, BP_SELF_ATTENTION "qkv_hidden_sizes rotary_embedding_dim"},
    {"GroupQueryAttention", lower_group_query, 11,
     "causal=1 do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale softcap "
     "kv_cache_bit_width=0 qk_output=0 sliding_window_cache smooth_softmax=0 "
     // These have no effect without the later inputs.
     "k_norm_epsilon k_quant_type q_norm_epsilon qk_norm_epsilon v_quant_type"},
    {"MultiHeadAttention", lower_multi_head, 8, "mask_filter_value num_heads scale unidirectional"},
    {"QAttention", lower_quantized_attention, 9, BP_SELF_ATTENTION},
    {"RotaryEmbedding", lower_rotary, 4,
     "interleaved is_packed_batching=0 num_heads rotary_embedding_dim scale"},
};

}  // namespace

std::span<const Contrib> contrib_attention() { return kOps; }

}  // namespace bp::onnx
