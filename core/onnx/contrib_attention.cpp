// ONNX Runtime's attention ops, as ONNX's Attention and RotaryEmbedding.
#include <limits>

#include "onnx/lowering.hpp"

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
ValueId split_heads(Builder& b, ValueId x, int64_t heads) {
  const int64_t size = b.fixed_extent(x, 2, "query, key or value") / heads;
  return b.op("Transpose", {b.op("Reshape", {x, b.ints({0, 0, heads, size})})},
              {{"perm", Ints{0, 2, 1, 3}}});
}

/// [batch, length, heads, size] to [batch, length, heads * size].
ValueId join_last_two(Builder& b, ValueId x) { return b.op("Reshape", {x, b.ints({0, 0, -1})}); }

ValueId merge_heads(Builder& b, ValueId x) {
  return join_last_two(b, b.op("Transpose", {x}, {{"perm", Ints{0, 2, 1, 3}}}));
}

/// Which keys count, from a length for each row of the batch and, after those, perhaps a start.
ValueId keys_within(Builder& b, ValueId bounds, const Operands& in, int key_axis) {
  ValueId total = b.extent(in.k, key_axis);
  if (in.past_k != kAbsent) total = b.plus(total, b.extent(in.past_k, 2));
  const ValueId keys = b.range(total);
  const Dims query = b.facts(in.q).shape.value_or(Dims());
  const bool ends_only = !query.empty() && (*b.facts(bounds).shape)[0] == query[0];
  const ValueId wide = b.cast(bounds, DType::i64);
  if (ends_only) return b.op("Less", {keys, b.unsqueeze(wide, {1, 2, 3})});
  // Padding with zeros to twice the batch gives starts to a list that has only ends.
  const ValueId batch = b.op("Shape", {in.q}, {{"end", 1}});
  const ValueId missing = b.op("Sub", {b.plus(batch, batch), b.op("Shape", {wide})});
  const ValueId padded = b.op("Pad", {wide, b.op("Concat", {b.ints({0}), missing}, {{"axis", 0}})});
  const ValueId pairs = b.op("Reshape", {padded, b.ints({2, -1, 1, 1, 1})});
  return b.op("And", {b.op("Less", {keys, b.op("Gather", {pairs, b.index(0)})}),
                      b.op("GreaterOrEqual", {keys, b.op("Gather", {pairs, b.index(1)})})});
}

/// The sum of `bias` and a padding mask. The mask is additive and not bool, because these ops give
/// a wholly masked row the usual weights where ONNX's gives zeros.
ValueId additive_mask(Builder& b, const Node& node, ValueId mask, ValueId bias, const Operands& in,
                      int key_axis = 1) {
  if (mask == kAbsent) return bias;
  const int rank = b.rank(mask, "mask");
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
Values attend(Builder& b, const Node& node, const Operands& in, int64_t heads, bool present) {
  Node attention;
  attention.name = node.name;
  attention.op = "Attention";
  attention.inputs = {in.q, in.k, in.v, in.mask, in.past_k, in.past_v};
  attention.outputs.resize(present ? 3 : 1);
  if (heads > 0) {
    set(attention, {"q_num_heads", heads});
    set(attention, {"kv_num_heads", heads});
  }
  set(attention, {"is_causal", node.get_int("unidirectional") != 0});
  for (const char* name : {"scale", "softcap"}) {
    if (node.get_float(name) != 0) set(attention, {name, node.get_float(name)});
  }
  return b.add(std::move(attention));
}

/// Cuts the last dimension into the parts for Q, K and V.
Values split_qkv(Builder& b, const Node& node, ValueId x) {
  if (x == kAbsent) return {kAbsent, kAbsent, kAbsent};
  const auto sizes = node.get_ints("qkv_hidden_sizes");
  if (sizes.empty()) return b.ops("Split", {x}, {{"axis", -1}, {"num_outputs", 3}}, 3);
  return b.ops("Split", {x, b.ints(sizes)}, {{"axis", -1}}, 3);
}

/// For the ops whose past and present stack the keys on the values.
Values attend_stacked(Builder& b, const Node& node, const Values& qkv, ValueId mask, ValueId bias,
                      ValueId past) {
  Operands in{qkv[0], qkv[1], qkv[2]};
  if (past != kAbsent) {
    in.past_k = b.op("Gather", {past, b.index(0)});
    in.past_v = b.op("Gather", {past, b.index(1)});
  }
  in.mask = additive_mask(b, node, mask, bias, in);
  Values out = attend(b, node, in, head_count(node), node.output(1) != kAbsent);
  if (out.size() == 1) return out;
  return {out[0],
          b.op("Concat", {b.unsqueeze(out[1], {0}), b.unsqueeze(out[2], {0})}, {{"axis", 0}})};
}

Values lower_attention(Builder& b, Node& node) {
  require_inputs(node, {0, 1});
  // Cutting the weights, which happens once, gives plugins the form that exporters write.
  Values qkv = split_qkv(b, node, node.input(1));
  const Values biases = split_qkv(b, node, node.input(2));
  for (size_t i = 0; i < qkv.size(); ++i) {
    qkv[i] = b.plus(b.op("MatMul", {node.input(0), qkv[i]}), biases[i]);
  }
  return attend_stacked(b, node, qkv, node.input(3), node.input(5), node.input(4));
}

Values lower_quantized_attention(Builder& b, Node& node) {
  const ValueId product = integer_matmul(b, {node.input(0), node.input(3), node.input(6)},
                                         {node.input(1), node.input(4), node.input(7)});
  const Values qkv = split_qkv(b, node, b.plus(product, node.input(2)));
  return attend_stacked(b, node, qkv, node.input(5), kAbsent, node.input(8));
}

/// Part `index` of [batch, length, heads, parts, size].
ValueId unpack(Builder& b, ValueId packed, int64_t index) {
  return join_last_two(b, b.op("Gather", {packed, b.index(index)}, {{"axis", 3}}));
}

/// The query, the key and the value, each with its part of the bias.
Operands multi_head_operands(Builder& b, const Node& node, bool keys_have_heads) {
  Operands in{node.input(0), node.input(1), node.input(2)};
  if (in.k == kAbsent) {
    in = {unpack(b, in.q, 0), unpack(b, in.q, 1), unpack(b, in.q, 2)};
  } else if (in.v == kAbsent) {
    in = {in.q, unpack(b, in.k, 0), unpack(b, in.k, 1)};
  }
  if (const ValueId bias = node.input(3); bias != kAbsent) {
    const int64_t width = b.fixed_extent(in.q, 2, "query");
    const auto part = [&](int64_t start, int64_t end) {
      return b.op("Slice", {bias, b.ints({start}), b.ints({end})});
    };
    in.q = b.plus(in.q, part(0, width));
    if (!keys_have_heads) {
      const int64_t keys_end = std::min(width, kMaxElements) * 2;
      in.k = b.plus(in.k, part(width, keys_end));
      in.v = b.plus(in.v, part(keys_end, INT64_MAX));
    }
  }
  return in;
}

Values lower_multi_head(Builder& b, Node& node) {
  require_inputs(node, {0});
  const int64_t heads = head_count(node);
  const bool keys_have_heads = node.input(1) != kAbsent && b.facts(node.input(1)).rank() == 4;
  Operands in = multi_head_operands(b, node, keys_have_heads);
  in.past_k = node.input(6);
  in.past_v = node.input(7);
  in.mask = additive_mask(b, node, node.input(4), node.input(5), in, keys_have_heads ? 2 : 1);
  const bool present = node.output(1) != kAbsent || node.output(2) != kAbsent;
  if (!keys_have_heads) return attend(b, node, in, heads, present);
  in.q = split_heads(b, in.q, heads);
  Values out = attend(b, node, in, 0, present);
  out[0] = merge_heads(b, out[0]);
  return out;
}

/// Rotates as much of each head as the tables cover. `heads` is 0 for a 4-D input.
ValueId rotate(Builder& b, ValueId x, ValueId cos, ValueId sin, ValueId positions, int64_t heads,
               int64_t interleaved) {
  const int64_t half = std::min(b.fixed_extent(cos, 1, "cos_cache"), kMaxElements);
  return b.op(
      "RotaryEmbedding", {x, cos, sin, positions},
      {{"interleaved", interleaved}, {"num_heads", heads}, {"rotary_embedding_dim", 2 * half}});
}

Values lower_rotary(Builder& b, Node& node) {
  require_inputs(node, {0, 1, 2, 3});
  if (node.get_float("scale", 1) != 1) fail(BP_UNSUPPORTED, "a scale is not supported");
  const ValueId x = node.inputs[0];
  ValueId cos = node.inputs[2];
  ValueId sin = node.inputs[3];
  const int64_t half = b.fixed_extent(cos, 1, "cos_cache");
  if (const int64_t used = node.get_int("rotary_embedding_dim") / 2; used > 0 && used < half) {
    for (ValueId* table : {&cos, &sin}) {
      *table = b.op("Slice", {*table, b.ints({0}), b.ints({used}), b.ints({1})});
    }
  }
  const bool has_heads = b.rank(x, "input") == 4;
  int64_t heads = has_heads ? 0 : node.get_int("num_heads");
  if (!has_heads && heads == 0 && half > 0) heads = b.fixed_extent(x, 2, "input") / half / 2;
  const ValueId length = b.extent(x, has_heads ? 2 : 1);
  ValueId positions = node.inputs[1];
  // A single number is the position of the first token.
  if (b.rank(positions, "position_ids") < 2) positions = b.plus(b.range(length), positions);
  const ValueId shape =
      b.op("Concat", {b.op("Shape", {x}, {{"end", 1}}), b.unsqueeze(length, {0})}, {{"axis", 0}});
  positions = b.op("Expand", {positions, shape});
  return {rotate(b, x, cos, sin, positions, heads, node.get_int("interleaved"))};
}

/// GroupQueryAttention keeps each row's keys at the front of a cache that may have room to spare.
class GroupQuery {
 public:
  GroupQuery(Builder& builder, const Node& node)
      : b(builder),
        node_(node),
        heads_(head_count(node)),
        kv_heads_(head_count(node, "kv_num_heads")) {}

  Values lower() {
    Operands in = projections();
    total_ = b.reshape(b.cast(node_.input(kTotal), DType::i64), b.ints({}));
    const ValueId length = b.extent(in.q, 1);
    const ValueId last = b.reshape(b.cast(node_.input(kLastKey), DType::i64), b.ints({-1, 1}));
    // A first prompt is padded at its end, and starts at 0 however short the row is.
    starts_ = b.op("Max", {b.op("Sub", {b.plus(last, b.index(1)), length}), b.index(0)});
    const ValueId positions = b.plus(starts_, b.range(length));
    if (node_.get_int("do_rotary") != 0) {
      require_inputs(node_, {kCos, kSin});
      const ValueId given = node_.input(kPositions);
      const auto turn = [&](ValueId x, int64_t heads) {
        return rotate(b, x, node_.input(kCos), node_.input(kSin),
                      given == kAbsent ? positions : given, heads,
                      node_.get_int("rotary_interleaved"));
      };
      in.q = turn(in.q, heads_);
      in.k = turn(in.k, kv_heads_);
    }
    in.q = split_heads(b, in.q, heads_);
    in.k = cached(node_.input(kPastKey), split_heads(b, in.k, kv_heads_));
    in.v = cached(node_.input(kPastValue), split_heads(b, in.v, kv_heads_));
    in.mask = mask(positions, in);
    return {merge_heads(b, attend(b, node_, in, 0, false)[0]), in.k, in.v};
  }

  enum : size_t { kPastKey = 3, kPastValue, kLastKey, kTotal, kCos, kSin, kPositions, kBias, kEnd };

 private:
  Operands projections() {
    if (node_.input(1) != kAbsent) {
      require_inputs(node_, {2});
      return {node_.input(0), node_.input(1), node_.input(2)};
    }
    const int64_t size = b.fixed_extent(node_.input(0), 2, "query") / (heads_ + (2 * kv_heads_));
    const ValueId sizes = b.ints({heads_ * size, kv_heads_ * size, kv_heads_ * size});
    const Values parts = b.ops("Split", {node_.input(0), sizes}, {{"axis", 2}}, 3);
    return {parts[0], parts[1], parts[2]};
  }

  /// Lengthens one axis with zeros, if it is shorter than `length`.
  ValueId grown(ValueId x, int64_t axis, ValueId length) {
    const ValueId more = b.op("Max", {b.op("Sub", {length, b.extent(x, axis)}), b.ints({0})});
    const ValueId pads = b.op("Concat", {b.ints({0}), more}, {{"axis", 0}});
    return b.op("Pad", {x, pads, kAbsent, b.ints({axis})});
  }

  ValueId cached(ValueId past, ValueId fresh) {
    if (past == kAbsent) return fresh;
    return b.op("TensorScatter", {grown(past, 2, total_), fresh, b.reshape(starts_, b.ints({-1}))});
  }

  ValueId mask(ValueId positions, const Operands& in) {
    const ValueId capacity = b.extent(in.k, 2);
    const ValueId age = b.op("Sub", {b.unsqueeze(positions, {1, 3}), b.range(capacity)});
    ValueId visible = b.op("GreaterOrEqual", {age, b.index(0)});
    if (const int64_t window = node_.get_int("local_window_size", -1); window >= 0) {
      visible = b.op("And", {visible, b.op("Less", {age, b.index(window)})});
    }
    if (node_.input(kBias) == kAbsent) return visible;
    const ValueId never = b.scalar_like(-std::numeric_limits<double>::infinity(), in.q);
    return b.op("Where", {visible, grown(node_.input(kBias), 3, capacity), never});
  }

  Builder& b;
  const Node& node_;
  int64_t heads_, kv_heads_;
  ValueId total_ = kAbsent;   ///< The longest row, with the new tokens.
  ValueId starts_ = kAbsent;  ///< [batch, 1]: where each row's new tokens go.
};

Values lower_group_query(Builder& b, Node& node) {
  require_inputs(node, {0, GroupQuery::kLastKey, GroupQuery::kTotal});
  return GroupQuery(b, node).lower();
}

#define BP_SELF_ATTENTION \
  "do_rotary=0 mask_filter_value num_heads past_present_share_buffer=0 scale unidirectional "

constexpr Contrib kOps[] = {
    {"Attention", lower_attention, 6, BP_SELF_ATTENTION "qkv_hidden_sizes rotary_embedding_dim"},
    {"GroupQueryAttention", lower_group_query, GroupQuery::kEnd,
     "causal=1 do_rotary kv_num_heads local_window_size num_heads rotary_interleaved scale softcap "
     "kv_cache_bit_width=0 qk_output=0 sliding_window_cache=0 smooth_softmax=0 "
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
