// Attention, and the position encoding that goes with it.
#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

/// A 4-D input, or a 3-D one whose last axis packs as many heads as an attribute says.
struct Heads {
  Dim batch;
  Dim count;
  Dim length;
  Dim size;
};

Heads heads_of(const Inference& in, size_t input, size_t rank, const char* attribute) {
  const Dims& x = in.shape(input, rank);
  if (rank == 4) return {x[0], x[1], x[2], x[3]};
  const int64_t count = in.at_least(attribute, 1);
  return {x[0], count, x[1], in.divide(x[2], count, "the hidden size")};
}

size_t three_or_four(const Inference& in) {
  const size_t rank = in.shape(0).size();
  in.require(rank == 3 || rank == 4, "the first input has shape {}, and must have rank 3 or 4",
             in.shape(0));
  return rank;
}

void check_mask(const Inference& in, Dims scores) {
  if (!in.has(3) || in.facts(3).rank() < 1) return;
  // A mask may stop short of the last keys.
  const Dim& keys = in.shape(3).back();
  if (!always_less(scores.back(), keys)) scores.back() = keys;
  in.expect_broadcasts_to(3, scores);
}

void attention(Inference& in) {
  enum : size_t { kPastKey = 4, kPastValue, kLengths, kProductMask };
  in.require(in.at_least("qk_matmul_output_mode", 0) <= 3, "qk_matmul_output_mode must be 0 to 3");
  in.require(
      in.node.get_int("left_window_size") >= -1 && in.node.get_int("right_window_size") >= -1,
      "a window's size must be -1 or more");
  in.require(in.has(kPastKey) == in.has(kPastValue), "past_key and past_value go together");
  in.require(!in.has(kPastKey) || !in.has(kLengths), "nonpad_kv_seqlen cannot be used with a past");
  const size_t rank = three_or_four(in);
  const Heads q = heads_of(in, 0, rank, "q_num_heads");
  const Heads k = heads_of(in, 1, rank, "kv_num_heads");
  const Heads v = heads_of(in, 2, rank, "kv_num_heads");
  const Dim batch = in.same(in.same(q.batch, k.batch, "the batches"), v.batch, "the batches");
  const Dim kv_heads = in.same(k.count, v.count, "the numbers of key and value heads");
  const Dim size = in.same(q.size, k.size, "the query's and the key's head sizes");
  in.divide(q.count, kv_heads, "the number of query heads");
  if (in.flag("q_num_heads"))
    in.same(q.count, in.node.get_int("q_num_heads"), "Q's heads and q_num_heads");
  if (in.flag("kv_num_heads"))
    in.same(kv_heads, in.node.get_int("kv_num_heads"), "K's heads and kv_num_heads");
  Dim total = in.same(k.length, v.length, "the key's and the value's lengths");
  if (in.has(kPastKey)) {
    const Dim& past = in.shape(kPastKey, 4)[2];
    in.expect(kPastKey, {batch, kv_heads, past, size});
    in.expect(kPastValue, {batch, kv_heads, past, v.size});
    total = past + total;
  }
  in.expect(kLengths, {batch});
  const Dims scores{batch, q.count, q.length, total};
  check_mask(in, scores);
  in.expect_broadcasts_to(kProductMask, scores);
  in.set(0, rank == 4 ? Dims{batch, q.count, q.length, v.size}
                      : Dims{batch, q.length, q.count * v.size});
  if (in.num_outputs() == 1) return;
  in.set(1, {batch, kv_heads, total, size});
  in.set(2, {batch, kv_heads, total, v.size});
  in.set(3, scores);
}

void ragged_attention(Inference& in) {
  enum : size_t { kOffsets = 3, kPositions, kMask, kProductMask };
  const size_t rank = three_or_four(in);
  const Heads q = heads_of(in, 0, rank, "q_num_heads");
  const Heads k = heads_of(in, 1, rank, "kv_num_heads");
  const Heads v = heads_of(in, 2, rank, "kv_num_heads");
  for (const Heads* each : {&q, &k, &v}) {
    in.same(each->batch, 1, "the first dimension and 1");
    in.same(each->length, in.shape(kPositions, 1)[0], "the numbers of tokens and of positions");
  }
  in.divide(q.count, in.same(k.count, v.count, "the numbers of key and value heads"),
            "the number of query heads");
  in.same(q.size, k.size, "the query's and the key's head sizes");
  const Dim offsets = in.shape(kOffsets, 1)[0];
  in.require(offsets != 0, "the offsets are empty, and must start with 0");
  for (const size_t mask : {kMask, kProductMask}) {
    if (!in.has(mask)) continue;
    const Dims& shape = in.shape_at_least(mask, 2);
    in.expect_broadcasts_to(mask, Dims{offsets - 1, q.count, shape.end()[-2], shape.back()});
  }
  in.set(0, rank == 4 ? Dims{1, q.count, q.length, v.size} : Dims{1, q.length, q.count * v.size});
}

/// The cache's length after a step.
Dim present_length(const Inference& in, const Dim& past, const Dim& total, bool has_bias) {
  const int64_t window = in.node.get_int("local_window_size");
  in.require(window != 0, "local_window_size is 0, so no key would be seen");
  if (!in.flag("sliding_window_cache")) return maximum(past, total);
  in.require(window > 0 && !has_bias, "a sliding cache needs a window, and takes no bias");
  in.require(!always_less(past, window), "the sliding cache holds {} tokens, and the window is {}",
             past, window);
  return past;
}

void group_query_attention(Inference& in) {
  enum : size_t { kPastKey = 3, kPastValue, kLastKey, kTotal, kCos, kSin, kPositions, kBias };
  const int64_t heads = in.at_least("num_heads", 1);
  const int64_t kv_heads = in.at_least("kv_num_heads", 1);
  in.divide(heads, kv_heads, "the number of query heads");
  in.require(in.has(1) == in.has(2), "key and value go together");
  const Dims& query = in.shape(0, 3);
  const Dim &batch = query[0], &length = query[1];
  const Dim size = in.divide(query[2], heads + (in.has(1) ? 0 : 2 * kv_heads), "the hidden size");
  in.require(size != 0, "the heads are empty");
  const Dim past = in.shape(kPastKey, 4)[2];
  for (const size_t i : {0, 1}) {
    in.expect(1 + i, {batch, length, kv_heads * size});
    in.expect(kPastKey + i, {batch, kv_heads, past, size});
  }
  in.same(product(in.shape(kLastKey)), batch, "the length of seqlens_k and the batch");
  if (in.flag("do_rotary")) {
    in.require(in.has(kCos) && in.has(kSin), "do_rotary needs cos_cache and sin_cache");
    const Dims& table = in.shape(kCos, 2);
    in.expect(kSin, table);
    in.require(!always_less(size, 2 * table[1]),
               "cos_cache turns {} pairs, and a head has {} values", table[1], size);
    in.expect_broadcasts_to(kPositions, Dims{batch, length});
  }
  if (in.has(kBias))
    in.expect_broadcasts_to(kBias, Dims{batch, heads, length, in.shape(kBias, 4)[3]});
  const Dim present = present_length(in, past, in.scalar(kTotal), in.has(kBias));
  in.set(0, {batch, length, heads * size});
  for (const size_t i : {1, 2}) in.set(i, {batch, kv_heads, present, size});
}

/// Requires an input of shape [batch, length, either of two widths].
void expect_gate(const Inference& in, size_t input, const Heads& q, const Dim& narrow,
                 const Dim& wide) {
  if (!in.has(input)) return;
  in.expect(input, {q.batch, q.length, in.shape(input, 3)[2] == narrow ? narrow : wide});
}

void linear_attention(Inference& in) {
  constexpr size_t kPast = 3;
  constexpr size_t kDecay = 4;
  constexpr size_t kBeta = 5;
  in.output(1).dtype = in.output(2).dtype = in.facts(in.has(kPast) ? kPast : 0).dtype;
  const std::string_view rule = in.node.get_string("update_rule");
  in.require(
      in.has(kDecay) == rule.starts_with("gated") && in.has(kBeta) == rule.ends_with("delta"),
      "the gated rules, and only they, take decay; the delta rules, beta");
  const bool own_heads = in.at_least("v_num_heads", 0) > 0;
  const Heads q = heads_of(in, 0, 3, "q_num_heads");
  const Heads k = heads_of(in, 1, 3, "kv_num_heads");
  const Heads v = heads_of(in, 2, 3, own_heads ? "v_num_heads" : "kv_num_heads");
  in.require(q.size != 0 && v.size != 0, "the heads are empty");
  in.require(!own_heads || q.count == k.count,
             "with v_num_heads, the other two counts must be equal");
  const Dim& out_heads = own_heads ? v.count : q.count;
  in.divide(out_heads, k.count, "the number of output heads");
  in.expect(1, {q.batch, q.length, k.count * q.size});
  in.expect(2, {q.batch, q.length, v.count * v.size});
  in.expect(kPast, {q.batch, v.count, q.size, v.size});
  expect_gate(in, kDecay, q, v.count, v.count * q.size);
  expect_gate(in, kBeta, q, 1, v.count);
  in.set(0, {q.batch, q.length, out_heads * v.size});
  in.set(1, {q.batch, v.count, q.size, v.size});
  in.set(2, {q.batch, q.length, v.count, q.size, v.size});
}

void rotary_embedding(Inference& in) {
  same_shape(in);
  const Heads x = heads_of(in, 0, three_or_four(in), "num_heads");
  const int64_t partial = in.at_least("rotary_embedding_dim", 0);
  in.require(!always_less(x.size, partial), "rotary_embedding_dim is {}, and a head has only {}",
             partial, x.size);
  const Dim half = in.divide(partial > 0 ? partial : x.size, 2, "the rotated size");
  const Dims& cache = in.shape(1, in.has(3) ? 2 : 3);
  in.same(cache.back(), half, "the caches' last dimension and half the rotated size");
  in.expect(2, cache);
  // One row of positions may serve the whole batch.
  const Dims& positions = in.has(3) ? in.shape(3, 2) : cache;
  if (positions[0] != 1) in.same(positions[0], x.batch, "the positions' and the input's batches");
  in.same(positions[1], x.length, "the positions' and the input's lengths");
}

constexpr Row kRows[] = {
    {"Attention",
     "Q:T K:T V:U attn_mask:V? past_key:T? past_value:U? nonpad_kv_seqlen:i64? "
     "product_mask:V? -> Y:T present_key:T? present_value:U? qk_matmul_output:T?; "
     "T=float U=float V=plain",
     "is_causal:flag=0 kv_num_heads:int left_window_size:int=-1 nan_if_hidden:flag q_num_heads:int "
     "qk_matmul_output_mode:int=0 right_window_size:int=-1 scale:float softcap:float=0 "
     "softmax_precision:int zero_if_nan:flag",
     kHeavy, attention},
    {"GroupQueryAttention",
     "query:T key:T? value:T? past_key:T past_value:T seqlens_k:i32 total_sequence_length:i32! "
     "cos_cache:T? sin_cache:T? position_ids:i64? attention_bias:T? -> "
     "output:T present_key:T present_value:T; T=f32|half",
     "do_rotary:flag=0 kv_num_heads:int! local_window_size:int=-1 num_heads:int! "
     "rotary_interleaved:flag=0 scale:float=0 sliding_window_cache:flag=0 softcap:float=0",
     kHeavy, group_query_attention},
    {"LinearAttention",
     "query:T key:T value:T past_state:U? decay:T? beta:T? -> output:T present_state:U states:U?; "
     "T=f32|half U=f32|half",
     "chunk_size:int=64 kv_num_heads:int! q_num_heads:int! scale:float=0 "
     "update_rule:string=gated_delta|linear|gated|delta v_num_heads:int=0",
     kHeavy, linear_attention},
    {"RaggedAttention",
     "Q:T K:T V:T offsets:i64 positions:i64 attn_mask:U? product_mask:U? -> Y:T; "
     "T=float U=float|bool",
     "kv_num_heads:int nan_if_hidden:flag=0 q_num_heads:int scale:float softcap:float=0 "
     "zero_if_nan:flag=0",
     kHeavy, ragged_attention},
    {"RotaryEmbedding", "X:T cos_cache:T sin_cache:T position_ids:i64? -> Y:T; T=f32|half",
     "interleaved:flag=0 num_heads:int rotary_embedding_dim:int=0", 0, rotary_embedding},
};

}  // namespace

std::span<const Row> attention_rows() { return kRows; }

}  // namespace bp::ops
