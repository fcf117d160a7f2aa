// GroupQueryAttention as RotaryEmbedding, TensorScatter and Attention. Attention is told each row's
// length, so no mask is built.
#include "graph/rewrites/heads.hpp"

namespace bp {
namespace {

enum Input : size_t { kPastKey = 3, kPastValue, kLastKey, kTotal, kCos, kSin, kPositions, kBias };

class GroupQuery {
 public:
  GroupQuery(Builder& builder, const Node& node, int64_t size)
      : b(builder),
        node_(node),
        heads_(node.get_int("num_heads")),
        kv_heads_(node.get_int("kv_num_heads")),
        window_(node.get_int("local_window_size")),
        size_(size),
        length_(b.extent(node.inputs[0], 1)),
        capacity_(b.extent(node.inputs[kPastKey], 2)),
        ends_(b.op("Add", {flat(node.inputs[kLastKey]), b.list({1})})),
        // A first prompt is padded at its end, and starts at 0 however short the row is.
        starts_(at_least_zero(b.op("Sub", {ends_, length_}))) {}

  ValueIds parts() {
    ValueIds qkv = {node_.inputs[0], node_.input(1), node_.input(2)};
    if (qkv[1] == kAbsent) {
      const ValueId widths = b.list({heads_ * size_, kv_heads_ * size_, kv_heads_ * size_});
      qkv = b.ops(3, "Split", {qkv[0], widths}, {{"axis", 2}});
    }
    const auto by_head = [&](ValueId x, int64_t heads) {
      return swap_heads(b, split_heads(b, x, heads));
    };
    const bool slides = node_.get_int("sliding_window_cache") != 0;
    const ValueId held = slides ? resident(starts_) : starts_;
    const ValueId room =
        slides ? length_ : at_least_zero(b.op("Sub", {flat(node_.inputs[kTotal]), capacity_}));
    const ValueId pads = b.concatenate({b.list({0}), room});
    const auto joined = [&](Input past, ValueId fresh) {
      const ValueId longer = b.op("Pad", {node_.inputs[past], pads, kAbsent, b.list({2})});
      return b.op("TensorScatter", {longer, by_head(fresh, kv_heads_), held});
    };
    const ValueId keys = joined(kPastKey, rotated(qkv[1], kv_heads_));
    const ValueId values = joined(kPastValue, qkv[2]);
    const ValueId result = attend(by_head(rotated(qkv[0], heads_), heads_), keys, values, held);
    return {merge_heads(b, swap_heads(b, result)), slides ? evicted(keys, held) : keys,
            slides ? evicted(values, held) : values};
  }

 private:
  ValueId flat(ValueId x) { return b.op("Reshape", {b.cast(x, DType::i64), b.list({-1})}); }
  ValueId at_least_zero(ValueId x) { return b.op("Max", {x, b.list({0})}); }

  ValueId rotated(ValueId x, int64_t heads) {
    if (node_.get_int("do_rotary") == 0) return x;
    ValueId at = node_.input(kPositions);
    if (at == kAbsent) at = b.op("Add", {b.unsqueeze(starts_, {1}), positions(b, x, 1)});
    at = b.op("Expand", {at, b.op("Shape", {x}, {{"end", 2}})});
    return b.op("RotaryEmbedding", {x, node_.inputs[kCos], node_.inputs[kSin], at},
                {{"interleaved", node_.get_int("rotary_interleaved")},
                 {"num_heads", heads},
                 {"rotary_embedding_dim", 2 * b.dims(node_.inputs[kCos])[1].value()}});
  }

  ValueId attend(ValueId queries, ValueId keys, ValueId values, ValueId held) {
    const ValueId counts = b.op("Add", {held, length_});
    const ValueIds inputs = {queries, keys, values, node_.input(kBias), kAbsent, kAbsent, counts};
    Node attention = make_node("Attention", inputs, 1, node_.name + "/Attention");
    if (const float scale = node_.get_float("scale"); scale != 0) set(attention, {"scale", scale});
    return b.add(std::move(attention), {{"is_causal", 1},
                                        {"left_window_size", window_ > 0 ? window_ - 1 : -1},
                                        {"softcap", node_.get_float("softcap")}})[0];
  }

  /// How many of so many tokens a sliding cache holds. It drops capacity - window + 1 at a time.
  ValueId resident(ValueId tokens) {
    const ValueId gap = b.op("Sub", {capacity_, b.list({window_ - 1})});
    const ValueId beyond = at_least_zero(b.op("Sub", {tokens, b.list({window_})}));
    return b.op("Sub", {tokens, b.op("Mul", {b.op("Div", {beyond, gap}), gap})});
  }

  /// The sliding cache after the step, from the old one with the new tokens after its `held` rows.
  ValueId evicted(ValueId joined, ValueId held) {
    const auto by_row = [&](ValueId x) { return b.unsqueeze(x, {1, 2, 3}); };
    const ValueId past = node_.inputs[kPastKey];
    const ValueId kept = resident(ends_);
    const ValueId first = b.op("Sub", {b.op("Add", {held, b.op("Sub", {ends_, starts_})}), kept});
    const ValueId row = b.unsqueeze(positions(b, past, 2), {1});
    const ValueId used = b.op("Less", {row, by_row(kept)});
    const ValueId source = b.op("Where", {used, b.op("Add", {row, by_row(first)}), b.list({0})});
    const ValueId rows = b.op(
        "GatherElements", {joined, b.op("Expand", {source, b.op("Shape", {past})})}, {{"axis", 2}});
    return b.op("Where", {used, rows, b.scalar(b.dtype(past), 0)});
  }

  Builder& b;
  const Node& node_;
  int64_t heads_, kv_heads_, window_, size_;
  ValueId length_, capacity_;  ///< Of the new tokens and of the past, as lists of one.
  ValueId ends_, starts_;      ///< For each row of the batch: the positions of its new tokens.
};

}  // namespace

ValueIds decompose_group_query(Builder& builder, const Node& node) {
  const bool turns = node.get_int("do_rotary") != 0;
  if (builder.rank(node.outputs[1]) != 4) return {};
  const int64_t size = builder.dims(node.outputs[1])[3].value();
  if (size < 1 || (turns && builder.dims(node.inputs[kCos])[1].value() < 1)) return {};
  return GroupQuery(builder, node, size).parts();
}

}  // namespace bp
