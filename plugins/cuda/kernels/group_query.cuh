// GroupQueryAttention: keeping the caches, and attention for one new token.
#pragma once

#include "attention.cuh"
#include "group_query_params.hpp"

namespace bp_cuda {

/// The new tokens of one row of the batch.
struct StepRow {
  int64_t start, end;  // The tokens before the step, and after it.
  bool valid;
};

/// A first prompt may be padded at its end, and starts at 0 however short the row is.
BP_DEVICE StepRow step_of(const StepLengths& s, int64_t row) {
  const int64_t end = s.last[row] + int64_t{1};
  const int64_t start = greater<int64_t>(end - s.tokens, 0);
  const bool fits = s.slides || (start <= s.past && start + s.tokens <= s.limit);
  const bool valid = end >= 0 && end <= INT32_MAX && fits;
  if (!valid) *s.fault = Fault::lengths;
  return {start, end, valid};
}

/// The position in row 0 of a cache that has seen so many tokens.
BP_DEVICE int64_t oldest(const StepLengths& s, int64_t count) {
  if (!s.slides || count <= s.past) return 0;
  const int64_t gap = s.past - s.window + 1;
  return (count - s.past + gap - 1) / gap * gap;
}

BP_DEVICE int64_t offset_in(const Heads& heads, int64_t row, int64_t head, int64_t position) {
  return (row * heads.batch) + (head * heads.head) + (position * heads.position);
}

BP_DEVICE void move_cache(const MoveCacheParams& p) {
  for_each(p.batch * p.heads * p.row_step * p.units, [&](int64_t i) {
    const int64_t unit = i % p.units;
    const int64_t slot = i / p.units % p.row_step;
    const int64_t head = i / p.units / p.row_step % p.heads;
    const int64_t row = i / p.units / p.row_step / p.heads;
    int64_t dropped = 0;
    int64_t kept = p.from_rows;
    if (p.drops) {
      const StepRow step = step_of(p.lengths, row);
      if (!step.valid) return;
      const int64_t origin = oldest(p.lengths, step.end);
      dropped = origin - oldest(p.lengths, step.start);
      kept = lesser(step.end - origin, kept - dropped);
      if (dropped == 0 && p.from.data == p.to.data) return;
    }
    BP_NO_UNROLL
    for (int64_t at = p.first + slot; at < p.rows; at += p.row_step) {
      move(p.width, p.to.data, offset_in(p.to, row, head, at) + unit,
           at < kept ? p.from.data : nullptr, offset_in(p.from, row, head, at + dropped) + unit);
    }
  });
}

/// Where a token's angles start in the tables; -1 for no rotation.
BP_DEVICE int64_t angles_of(const NewTokens& n, int64_t row, int64_t start, int token) {
  const Rotation& r = n.rotation;
  if (r.cos == nullptr) return -1;
  const int64_t position =
      r.positions == nullptr
          ? start + token
          : r.positions[(row * r.position_stride[0]) + (token * r.position_stride[1])];
  if (position >= 0 && position < r.table_rows) return position * r.pairs;
  *n.lengths.fault = Fault::lengths;
  return -1;
}

/// An element of the head that starts at `first`, turned by `angles`.
BP_DEVICE float load_turned(const NewTokens& n, const Heads& from, int64_t first, int element,
                            int64_t angles) {
  const Rotation& r = n.rotation;
  const float x = load_real({from.data, n.type}, first + element);
  if (angles < 0 || element >= 2 * r.pairs) return x;
  const bool second = r.interleaved ? (element & 1) != 0 : element >= r.pairs;
  const int gap = r.interleaved ? 1 : r.pairs;
  const int64_t entry = angles + (r.interleaved ? element / 2 : element - (second ? gap : 0));
  const float other = load_real({from.data, n.type}, first + element + (second ? -gap : gap));
  return (x * load_real({r.cos, n.type}, entry)) +
         ((second ? other : -other) * load_real({r.sin, n.type}, entry));
}

/// The heads of a token that `append_tokens` writes: its keys, its values, and perhaps its queries.
BP_DEVICE int heads_to_write(const NewTokens& n) {
  return (2 * n.key_heads) + (n.rotation.cos == nullptr ? 0 : n.heads);
}

/// A warp writes one head of one token.
BP_DEVICE void append_tokens(const AppendParams& p) {
  const NewTokens& n = p.tokens;
  const int tokens = n.lengths.tokens;
  const int heads = heads_to_write(n);
  for_each(n.batch * tokens * heads * kWarp, [&](int64_t i) {
    const auto head = static_cast<int>(i / kWarp % heads);
    const auto token = static_cast<int>(i / kWarp / heads % tokens);
    const int64_t row = i / kWarp / heads / tokens;
    const int lane = thread_index() % kWarp;
    const StepRow step = step_of(n.lengths, row);
    const int64_t held = step.start - oldest(n.lengths, step.start);
    if (head == 0 && token == 0 && lane == 0) p.counts[row] = step.valid ? held + tokens : 0;
    if (!step.valid) return;
    const auto write = [&](const Heads& from, const Heads& to, int own, int64_t at,
                           int64_t angles) {
      BP_NO_UNROLL
      for (int element = lane; element < n.size; element += kWarp) {
        store({to.data, n.type}, offset_in(to, row, own, at) + element,
              load_turned(n, from, offset_in(from, row, own, token), element, angles));
      }
    };
    if (head < n.key_heads) {
      write(n.k, n.keys, head, held + token, angles_of(n, row, step.start, token));
    } else if (head < 2 * n.key_heads) {
      write(n.v, n.values, head - n.key_heads, held + token, -1);
    } else {
      write(n.q, p.turned, head - (2 * n.key_heads), token, angles_of(n, row, step.start, token));
    }
  });
}

// Attention for one token is bound by reading the cache, which the query heads of a group share.
// A block has kBlock threads, and goes through its keys in tiles, each in three phases:
//   eight lanes score a key, for each head;
//   a warp turns one head's scores into softmax terms;
//   a thread adds four columns of some of the values, for each head.

constexpr int kKeyLanes = 8;
constexpr int kLaneKeys = kDecodeKeys * kKeyLanes / kBlock;
/// The loads that a thread issues, for one key or for its values, before it needs the first.
constexpr int kLoadsAhead = 4;
static_assert(kDecodeHeads == 4, "a Quad holds one number for each head");

struct DecodeShared {
  Quad queries[kDecodeHeads][kMaxHeadSize / 4];
  Quad terms[kDecodeKeys];
  Quad decay;
  Quad values[kDecodeHeads][kBlock];
  SoftmaxPart parts[kDecodeHeads];
};

/// This block's share of the work.
struct DecodeShare {
  int64_t row;
  int key_head, split;
  int head, heads;  // The first query head, and how many.
  int begin, end;   // Rows of the cache.
  int newest;       // The new token's row.
  int64_t start;    // Its position.
};

BP_DEVICE DecodeShare find_share(const DecodeParams& p) {
  const NewTokens& n = p.tokens;
  const int group = n.heads / n.key_heads;
  const int parts = (group + kDecodeHeads - 1) / kDecodeHeads;
  auto rest = static_cast<int>(block_index());
  DecodeShare s{};
  const int member = rest % parts * kDecodeHeads;
  rest /= parts;
  s.split = rest % p.splits;
  rest /= p.splits;
  s.key_head = rest % n.key_heads;
  s.row = rest / n.key_heads;
  s.head = (s.key_head * group) + member;
  s.heads = lesser(kDecodeHeads, group - member);

  const StepRow step = step_of(n.lengths, s.row);
  if (!step.valid) return s;
  s.start = step.start;
  s.newest = static_cast<int>(step.start - oldest(n.lengths, step.end));
  const int count = lesser(s.newest + 1, n.lengths.window);
  const int tiles = (count + kDecodeKeys - 1) / kDecodeKeys;
  const int span = (tiles + p.splits - 1) / p.splits * kDecodeKeys;
  s.begin = s.newest + 1 - count + (s.split * span);
  s.end = lesser(s.begin + span, s.newest + 1);
  return s;
}

/// Turns the queries into shared memory. A block that will read the new token writes it to the
/// caches first; if several do, they write the same.
BP_DEVICE void take_token(const NewTokens& n, const DecodeShare& s, DecodeShared& memory) {
  const int64_t angles = angles_of(n, s.row, s.start, 0);
  const int padded = (n.size + 3) / 4 * 4;
  BP_NO_UNROLL
  for (int item = thread_index(); item < kDecodeHeads * padded; item += kBlock) {
    const int head = item / padded;
    const int element = item % padded;
    memory.queries[head][element / 4].at[element % 4] =
        head < s.heads && element < n.size
            ? load_turned(n, n.q, offset_in(n.q, s.row, s.head + head, 0), element, angles)
            : 0.0F;
  }
  static_assert(kMaxHeadSize <= kBlock);
  const int element = thread_index();
  if (s.end <= s.newest || element >= n.size) return;
  const float key = load_turned(n, n.k, offset_in(n.k, s.row, s.key_head, 0), element, angles);
  const float value = load_turned(n, n.v, offset_in(n.v, s.row, s.key_head, 0), element, -1);
  store({n.keys.data, n.type}, offset_in(n.keys, s.row, s.key_head, s.newest) + element, key);
  store({n.values.data, n.type}, offset_in(n.values, s.row, s.key_head, s.newest) + element, value);
}

BP_DEVICE float decode_score(const DecodeParams& p, const DecodeShare& s, int head, int key,
                             float dot) {
  if (key >= s.end || head >= s.heads) return -INFINITY;
  float x = dot * p.scale;
  if (p.softcap > 0) x = p.softcap * tanhf(x / p.softcap);
  if (p.bias.source.data == nullptr) return x;
  return x + load_real(p.bias.source, (s.row * p.bias.stride[0]) +
                                          ((s.head + head) * p.bias.stride[1]) +
                                          (key * p.bias.stride[3]));
}

/// Four elements of a row of a cache. Loads past either end repeat the last, and need no branch.
BP_DEVICE Quad load_cached(const NewTokens& n, const Heads& cache, bp_dtype type, bool quads,
                           const DecodeShare& s, int key, int quad) {
  const int first = 4 * lesser(quad, (n.size - 1) / 4);
  const int64_t row = offset_in(cache, s.row, s.key_head, lesser(key, s.end - 1));
  return load_quad({cache.data, type}, row + first, n.size - first, quads);
}

BP_DEVICE void score_keys(const DecodeParams& p, bp_dtype type, bool quads, const DecodeShare& s,
                          int first, DecodeShared& memory) {
  const NewTokens& n = p.tokens;
  const int member = thread_index() % kKeyLanes;
  const int own = thread_index() / kKeyLanes * kLaneKeys;
  float dots[kLaneKeys][kDecodeHeads] = {};
  BP_NO_UNROLL
  for (int quad = member; 4 * quad < n.size; quad += kLoadsAhead * kKeyLanes) {
    Quad k[kLoadsAhead][kLaneKeys];
    BP_UNROLL
    for (int i = 0; i < kLoadsAhead * kLaneKeys; ++i) {
      k[i / kLaneKeys][i % kLaneKeys] =
          load_cached(n, n.keys, type, quads, s, first + own + (i % kLaneKeys),
                      quad + (i / kLaneKeys * kKeyLanes));
    }
    BP_UNROLL
    for (int i = 0; i < kLoadsAhead * kDecodeHeads; ++i) {
      const int at = quad + (i / kDecodeHeads * kKeyLanes);
      if (4 * at >= n.size) continue;
      const Quad q = memory.queries[i % kDecodeHeads][at];
      BP_UNROLL
      for (int j = 0; j < 4 * kLaneKeys; ++j) {
        dots[j / 4][i % kDecodeHeads] += q.at[j % 4] * k[i / kDecodeHeads][j / 4].at[j % 4];
      }
    }
  }
  // Each of the eight lanes finishes one of their scores.
  static_assert(kLaneKeys * kDecodeHeads == kKeyLanes);
  float dot = 0;
  BP_UNROLL
  for (int i = 0; i < kKeyLanes; ++i) {
    const float sum = across_lanes(dots[i / kDecodeHeads][i % kDecodeHeads], kKeyLanes, Sum{});
    if (i == member) dot = sum;
  }
  const int key = own + (member / kDecodeHeads);
  const int head = member % kDecodeHeads;
  memory.terms[key].at[head] = decode_score(p, s, head, first + key, dot);
}

/// By the warp of one head, whose lanes all hold the same `part`.
BP_DEVICE void weigh_tile(int head, SoftmaxPart& part, DecodeShared& memory) {
  const int lane = thread_index() % kWarp;
  float& low = memory.terms[lane].at[head];
  float& high = memory.terms[lane + kWarp].at[head];
  const float peak = fmaxf(part.peak, across_lanes(fmaxf(low, high), kWarp, Largest{}));
  const float decay = relative_weight(part.peak, peak);
  low = relative_weight(low, peak);
  high = relative_weight(high, peak);
  part = {peak, (part.weight * decay) + across_lanes(low + high, kWarp, Sum{})};
  if (lane == 0) memory.decay.at[head] = decay;
}

/// Thread `slot * row_quads + quad` takes that quad of every so-manyth value from `slot` on.
BP_DEVICE void add_tile(const NewTokens& n, bp_dtype type, bool quads, const DecodeShare& s,
                        int first, const DecodeShared& memory, Quad (&sums)[kDecodeHeads]) {
  const int row_quads = (n.size + 3) / 4;
  const int slots = kBlock / row_quads;
  const int slot = thread_index() / row_quads;
  const int count = slot < slots ? lesser(kDecodeKeys, s.end - first) : 0;
  BP_UNROLL
  for (int i = 0; i < 4 * kDecodeHeads; ++i) sums[i / 4].at[i % 4] *= memory.decay.at[i / 4];
  BP_NO_UNROLL
  for (int key = slot; key < count; key += kLoadsAhead * slots) {
    Quad v[kLoadsAhead];
    BP_UNROLL
    for (int i = 0; i < kLoadsAhead; ++i) {
      v[i] = load_cached(n, n.values, type, quads, s, first + lesser(key + (i * slots), count - 1),
                         thread_index() % row_quads);
    }
    BP_UNROLL
    for (int i = 0; i < kLoadsAhead; ++i) {
      if (key + (i * slots) >= count) continue;
      const Quad terms = memory.terms[key + (i * slots)];
      BP_UNROLL
      for (int j = 0; j < 4 * kDecodeHeads; ++j) {
        sums[j / 4].at[j % 4] += terms.at[j / 4] * v[i].at[j % 4];
      }
    }
  }
}

BP_DEVICE void attend_tiles(const DecodeParams& p, bp_dtype type, bool quads, const DecodeShare& s,
                            DecodeShared& memory) {
  const int warp = thread_index() / kWarp;
  SoftmaxPart part{-INFINITY, 0};
  Quad sums[kDecodeHeads] = {};
  BP_NO_UNROLL
  for (int first = s.begin; first < s.end; first += kDecodeKeys) {
    sync_block();
    score_keys(p, type, quads, s, first, memory);
    sync_block();
    if (warp < kDecodeHeads) weigh_tile(warp, part, memory);
    sync_block();
    add_tile(p.tokens, type, quads, s, first, memory, sums);
  }
  BP_UNROLL
  for (int head = 0; head < kDecodeHeads; ++head) memory.values[head][thread_index()] = sums[head];
  if (warp < kDecodeHeads && thread_index() % kWarp == 0) memory.parts[warp] = part;
}

/// `head` counts through the batch.
BP_DEVICE void write_head(const DecodeParams& p, int64_t head, int quad, Quad sum, float weight) {
  const int size = p.tokens.size;
  BP_UNROLL
  for (float& value : sum.at) value = weight == 0 ? 0.0F : value / weight;
  store_quad({p.out, p.tokens.type}, (head * size) + (int64_t{4} * quad), size - (4 * quad), false,
             sum);
}

BP_DEVICE void attend_token(const DecodeParams& p) {
  const NewTokens& n = p.tokens;
  auto& memory = shared<DecodeShared>();
  const DecodeShare s = find_share(p);
  if (s.begin < s.end) take_token(n, s, memory);
  // The usual cases are compiled apart, so that their loads have no branch between them.
  switch (p.quads ? n.type : 0) {
    case BP_F32: attend_tiles(p, BP_F32, true, s, memory); break;
    case BP_F16: attend_tiles(p, BP_F16, true, s, memory); break;
    case BP_BF16: attend_tiles(p, BP_BF16, true, s, memory); break;
    default: attend_tiles(p, n.type, false, s, memory); break;
  }
  sync_block();

  const int row_quads = (n.size + 3) / 4;
  const int own = thread_index() / row_quads;
  const int quad = thread_index() % row_quads;
  if (own >= s.heads) return;
  Quad sum{};
  for (int slot = 0; slot < kBlock / row_quads; ++slot) {
    BP_UNROLL
    for (int j = 0; j < 4; ++j) sum.at[j] += memory.values[own][(slot * row_quads) + quad].at[j];
  }
  const int64_t head = (s.row * n.heads) + s.head + own;
  if (p.splits == 1) return write_head(p, head, quad, sum, memory.parts[own].weight);
  const int64_t part = (head * p.splits) + s.split;
  store_quad({p.part_values, BP_F32}, 4 * ((part * row_quads) + quad), 4, true, sum);
  if (quad == 0) p.parts[part] = memory.parts[own];
}

/// A warp makes four elements of a head, and a lane reads two splits.
BP_DEVICE void merge_splits(const DecodeParams& p) {
  const int row_quads = (p.tokens.size + 3) / 4;
  for_each(p.tokens.batch * p.tokens.heads * row_quads * kWarp, [&](int64_t i) {
    const int64_t head = i / kWarp / row_quads;
    const auto quad = static_cast<int>(i / kWarp % row_quads);
    SoftmaxPart parts[2] = {{-INFINITY, 0}, {-INFINITY, 0}};
    Quad values[2] = {};
    BP_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int split = (thread_index() % kWarp) + (half * kWarp);
      if (split >= p.splits) continue;
      const int64_t part = (head * p.splits) + split;
      parts[half] = p.parts[part];
      values[half] = load_quad({p.part_values, BP_F32}, 4 * ((part * row_quads) + quad), 4, true);
    }
    const float peak = across_lanes(fmaxf(parts[0].peak, parts[1].peak), kWarp, Largest{});
    const auto merged = [&](float low, float high) {
      return across_lanes((low * relative_weight(parts[0].peak, peak)) +
                              (high * relative_weight(parts[1].peak, peak)),
                          kWarp, Sum{});
    };
    const float weight = merged(parts[0].weight, parts[1].weight);
    Quad sum;
    BP_UNROLL
    for (int j = 0; j < 4; ++j) sum.at[j] = merged(values[0].at[j], values[1].at[j]);
    if (thread_index() % kWarp == 0) write_head(p, head, quad, sum, weight);
  });
}

}  // namespace bp_cuda
