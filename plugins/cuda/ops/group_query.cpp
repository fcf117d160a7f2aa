// GroupQueryAttention. One token takes a kernel of its own, which also appends it to the caches.
// More are appended first, and Attention's kernels then read the caches.
#include <algorithm>
#include <cmath>

#include "kernels/group_query_params.hpp"
#include "ops/attention.hpp"
#include "ops/families.hpp"

namespace bp_cuda {
namespace {

// clang-format off
enum Input : size_t { kQuery, kKey, kValue, kPastKey, kLastKey = 5, kCos = 7, kSin, kPositions, kBias };
// clang-format on
constexpr size_t kPresentKey = 1;

int64_t ceil_div(int64_t count, int64_t by) { return (count + by - 1) / by; }

/// All but the pointers.
NewTokens describe(const bp::Call& call) {
  const bp::Value past = call.input(kPastKey);
  require_head_size(past.dim(3));
  NewTokens n{};
  n.type = type_of(past);
  n.batch = past.dim(0);
  n.heads = sequence_length(call.get_int("num_heads"));
  n.key_heads = static_cast<int>(past.dim(1));
  n.size = static_cast<int>(past.dim(3));
  StepLengths& lengths = n.lengths;
  lengths.tokens = sequence_length(call.input(kQuery).dim(1));
  lengths.past = sequence_length(past.dim(2));
  lengths.limit = sequence_length(call.output(kPresentKey).dim(2));
  if (const bp::Value bias = call.input(kBias)) {
    lengths.limit = std::min(lengths.limit, sequence_length(bias.dim(3)));
  }
  const int64_t window = call.get_int("local_window_size");
  lengths.window =
      static_cast<int>(window > 0 ? std::min(window, kLongestSequence) : kLongestSequence);
  lengths.slides = call.get_int("sliding_window_cache") != 0;
  if (call.get_int("do_rotary") != 0) {
    std::ranges::copy(broadcast_strides(shape_of(call.input(kPositions)), 2),
                      n.rotation.position_stride);
    n.rotation.table_rows = call.input(kCos).dim(0);
    n.rotation.pairs = static_cast<int>(call.input(kCos).dim(1));
    n.rotation.interleaved = call.get_int("rotary_interleaved") != 0;
  }
  return n;
}

void bind(const bp::Call& call, NewTokens& n) {
  const int width = width_of(call.input(kQuery));
  const Shape shape{n.batch, n.heads, n.lengths.tokens, n.size};
  n.q = n.k = n.v = heads_of(call.input(kQuery), shape);
  if (call.input(kKey)) {
    n.k = heads_of(call.input(kKey), shape);
    n.v = heads_of(call.input(kValue), shape);
  } else {
    n.k.data = advance(n.q.data, int64_t{n.heads} * n.size, width);
    n.v.data = advance(n.k.data, int64_t{n.key_heads} * n.size, width);
  }
  n.lengths.last = call.input(kLastKey).data<int32_t>();
  n.lengths.fault = stream_of(call).fault_word();
  if (n.rotation.pairs == 0) return;
  n.rotation.cos = call.input(kCos).data();
  n.rotation.sin = call.input(kSin).data();
  n.rotation.positions = call.input(kPositions).data<int64_t>();
}

struct Cache {
  Heads heads;
  int rows;
};

Cache cache_of(bp::Value value) {
  return {heads_of(value, shape_of(value)), static_cast<int>(value.dim(2))};
}

/// Queues what makes `to` hold the tokens of `from`, or with `drops`, those that the step leaves.
void carry_over(const bp::Call& call, const NewTokens& n, Cache from, Cache to, bool drops) {
  constexpr int widest = 16;
  const bool in_place = from.heads.data == to.heads.data;
  MoveCacheParams p{};
  p.lengths = n.lengths;
  p.from = from.heads;
  p.to = to.heads;
  p.batch = n.batch;
  p.heads = n.key_heads;
  p.units = n.size;
  p.width = width_of(call.input(kQuery));
  p.from_rows = from.rows;
  p.first = in_place && !drops ? from.rows : 0;
  p.rows = to.rows;
  p.row_step = in_place && drops ? 1 : p.rows - p.first;
  p.drops = drops;
  const int elements = widest / p.width;
  if (n.size % elements == 0 && rows_aligned({p.from, p.to}, elements, p.width)) {
    for (Heads* h : {&p.from, &p.to}) {
      *h = {h->data, h->batch / elements, h->head / elements, h->position / elements};
    }
    p.units /= elements;
    p.width = widest;
  }
  stream_of(call).for_each<Kernel::move_cache>(p, p.batch * p.heads * p.row_step * p.units);
}

/// The blocks that one split of the keys takes.
int64_t decode_blocks(const NewTokens& n) {
  return n.batch * n.key_heads * ceil_div(n.heads / n.key_heads, kDecodeHeads);
}

ScoreMask bias_of(const bp::Call& call) {
  ScoreMask bias{source(call.input(kBias)), {}};
  std::ranges::copy(broadcast_strides(shape_of(call.input(kBias)), 4), bias.stride);
  return bias;
}

class GroupQuery {
 public:
  struct Plan {
    NewTokens tokens{};
    float scale = 0;
    int splits = 0;
    /// In scratch memory: for one token, what each split finds.
    size_t parts = 0, part_values = 0;
    /// For more: the keys' counts, the turned queries, and copies of sliding caches.
    size_t counts = 0, turned = 0, staged[2] = {};
  };

  static void check(bp::Call& call) { require_head_size(call.input(kPastKey).dim(3)); }

  explicit GroupQuery(bp::Call& call) {
    for (const size_t i : {0, 1}) {
      call.reuse(call.output(kPresentKey + i), call.input(kPastKey + i), BP_REUSE_APPEND);
    }
  }

  Plan specialize(bp::Call& call) const {
    Plan plan{describe(call), call.get_float("scale")};
    const NewTokens& n = plan.tokens;
    if (plan.scale == 0) plan.scale = 1 / std::sqrt(static_cast<float>(n.size));
    if (n.lengths.tokens == 1) {
      constexpr int64_t blocks_for_each_multiprocessor = 4;
      const int64_t room =
          blocks_for_each_multiprocessor * gpu_of(call).context().multiprocessors();
      const int64_t tiles = ceil_div(std::min(n.lengths.limit, n.lengths.window), kDecodeKeys);
      plan.splits = static_cast<int>(
          std::clamp<int64_t>(std::min(tiles, room / decode_blocks(n)), 1, kMostSplits));
      const int64_t parts = n.batch * n.heads * plan.splits;
      plan.parts = call.reserve_scratch(parts * sizeof(SoftmaxPart));
      plan.part_values = call.reserve_scratch(parts * ceil_div(n.size, 4) * 4 * sizeof(float));
      return plan;
    }
    plan.counts = call.reserve_scratch(n.batch * sizeof(int64_t));
    if (n.rotation.pairs > 0) plan.turned = call.reserve_scratch(call.output(0).bytes());
    for (size_t i = 0; n.lengths.slides && i < 2; ++i) {
      plan.staged[i] = call.reserve_scratch(product(staged_shape(n)) * width_of(call.output(0)));
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    NewTokens n = plan.tokens;
    bind(call, n);
    // A prompt reads tokens that a sliding cache then drops, so it works on a longer copy.
    const bool staged = n.lengths.slides && n.lengths.tokens != 1;
    Cache caches[2];
    for (const size_t i : {0, 1}) {
      caches[i] = staged ? Cache{dense_heads(call.scratch(plan.staged[i]), staged_shape(n)),
                                 n.lengths.past + n.lengths.tokens}
                         : cache_of(call.output(kPresentKey + i));
      carry_over(call, n, cache_of(call.input(kPastKey + i)), caches[i],
                 n.lengths.slides && !staged);
    }
    n.keys = caches[0].heads;
    n.values = caches[1].heads;
    if (n.lengths.tokens == 1) return attend_token(call, plan, n);
    if (n.lengths.tokens > 1)
      attend_prompt(call, plan, n, staged ? caches[0].rows : n.lengths.limit);
    for (size_t i = 0; staged && i < 2; ++i) {
      carry_over(call, n, caches[i], cache_of(call.output(kPresentKey + i)), true);
    }
  }

 private:
  static Shape staged_shape(const NewTokens& n) {
    return {n.batch, n.key_heads, sequence_length(int64_t{n.lengths.past} + n.lengths.tokens),
            n.size};
  }

  static void attend_token(const bp::Call& call, const Plan& plan, const NewTokens& n) {
    Stream& stream = stream_of(call);
    const bp::Value y = call.output(0);
    const DecodeParams p{n,
                         bias_of(call),
                         y.data(),
                         plan.scale,
                         call.get_float("softcap"),
                         plan.splits,
                         call.scratch<SoftmaxPart>(plan.parts),
                         call.scratch<float>(plan.part_values),
                         n.size % 4 == 0 && rows_aligned({n.keys, n.values}, 4, width_of(y))};
    stream.launch<Kernel::attend_token>(p, decode_blocks(n) * p.splits);
    if (p.splits == 1) return;
    stream.for_each<Kernel::merge_splits>(p, n.batch * n.heads * ceil_div(n.size, 4) * kWarp);
  }

  static void attend_prompt(const bp::Call& call, const Plan& plan, const NewTokens& n, int keys) {
    Stream& stream = stream_of(call);
    const bp::Value y = call.output(0);
    const Shape shape{n.batch, n.heads, n.lengths.tokens, n.size};
    const bool turns = n.rotation.cos != nullptr;
    const AppendParams append{n, turns ? dense_heads(call.scratch(plan.turned), shape) : n.q,
                              call.scratch<int64_t>(plan.counts)};
    const int64_t heads = (int64_t{2} * n.key_heads) + (turns ? n.heads : 0);
    stream.for_each<Kernel::append_tokens>(append, n.batch * n.lengths.tokens * heads * kWarp);

    AttentionParams p{};
    p.q = append.turned;
    p.k = n.keys;
    p.v = n.values;
    p.out = heads_of(y, shape);
    p.type = n.type;
    p.mask = bias_of(call);
    p.lengths = append.counts;
    p.heads = n.heads;
    p.heads_per_key = n.heads / n.key_heads;
    p.queries = n.lengths.tokens;
    p.keys = keys;
    p.head_size = p.value_size = n.size;
    p.left = n.lengths.window - 1;
    p.scale = plan.scale;
    p.softcap = call.get_float("softcap");
    launch_attention(stream, p, n.batch, width_of(y));
  }
};

}  // namespace

void declare_group_query(bp::Plugin& plugin) {
  plugin.op<GroupQuery>("GroupQueryAttention", kReals);
}

}  // namespace bp_cuda
