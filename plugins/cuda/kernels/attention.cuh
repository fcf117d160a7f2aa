// Attention with an online softmax, so that no score is ever written to memory.
//
// A block takes a few queries of one head and up to kValueTile columns of the result. Its warps
// split the keys between them and merge at the end: at batch 1 there are too few queries to fill a
// GPU any other way. This file has what the kernels share, and the one that needs no tensor cores.
#pragma once

#include "elements.cuh"

namespace bp_cuda {

constexpr int kAttentionWarps = kBlock / kWarp;

/// What each warp found over its keys: for each query the largest score, the sum of
/// exp(score - peak), and the values weighted by those terms.
template <int Queries>
struct alignas(16) WarpSums {
  float values[kAttentionWarps][Queries][kValueTile];
  float peak[kAttentionWarps][Queries];
  float weight[kAttentionWarps][Queries];
};

/// This block's share of the work.
struct Tile {
  int64_t batch;
  int head, query, column;
  int keys;                // That exist for this batch entry.
  int shift;               // Query i is at the position of key i + shift.
  int key_begin, key_end;  // That any query of the tile may see.
  int64_t q, k, v;         // Offsets of the head.
};

BP_DEVICE Tile find_tile(const AttentionParams& p, int queries) {
  const auto query_tiles = static_cast<uint32_t>((p.queries + queries - 1) / queries);
  const auto column_tiles = static_cast<uint32_t>((p.value_size + kValueTile - 1) / kValueTile);
  auto rest = static_cast<uint32_t>(block_index());
  Tile t;
  t.query = static_cast<int>(rest % query_tiles) * queries;
  rest /= query_tiles;
  t.column = static_cast<int>(rest % column_tiles) * kValueTile;
  rest /= column_tiles;
  t.head = static_cast<int>(rest % p.heads);
  t.batch = rest / p.heads;

  t.keys = p.keys;
  t.shift = p.past;
  if (p.lengths != nullptr) {
    const auto length =
        static_cast<int>(lesser<int64_t>(greater<int64_t>(p.lengths[t.batch], 0), INT32_MAX / 4));
    t.keys = lesser(t.keys, length);
    t.shift = length - p.queries;
  }
  t.key_begin = p.left < 0 ? 0 : greater(0, t.query + t.shift - p.left);
  t.key_end = p.right < 0 ? t.keys : lesser(t.keys, t.query + queries + t.shift + p.right);

  const int key_head = t.head / p.heads_per_key;
  t.q = (t.batch * p.q.batch) + (t.head * p.q.head);
  t.k = (t.batch * p.k.batch) + (key_head * p.k.head);
  t.v = (t.batch * p.v.batch) + (key_head * p.v.head);
  return t;
}

/// A score from its dot product: -infinity where the query does not see the key.
BP_DEVICE float score(const AttentionParams& p, const Tile& t, int query, int key, float dot) {
  const int ahead = key - query - t.shift;
  if (query >= p.queries || key >= t.keys || (p.right >= 0 && ahead > p.right) ||
      (p.left >= 0 && -ahead > p.left)) {
    return -INFINITY;
  }
  const auto element = [&](const ScoreMask& mask) {
    const int64_t at = (t.batch * mask.stride[0]) + (t.head * mask.stride[1]) +
                       (query * mask.stride[2]) + (key * mask.stride[3]);
    if (mask.source.type != BP_BOOL) return load_real(mask.source, at);
    return static_cast<const uint8_t*>(mask.source.data)[at] != 0 ? 1.0F : 0.0F;
  };
  float x = dot * p.scale;
  if (p.softcap > 0) x = p.softcap * tanhf(x / p.softcap);
  if (p.product_mask.source.data != nullptr && element(p.product_mask) == 0) x = 0;
  if (p.mask.source.data == nullptr) return x;
  if (p.mask.source.type != BP_BOOL) return x + element(p.mask);
  return element(p.mask) != 0 ? x : -INFINITY;
}

/// exp(x - peak), and 0 for a masked score even when the peak is masked too.
BP_DEVICE float relative_weight(float x, float peak) {
  return x == -INFINITY ? 0.0F : expf(x - peak);
}

/// Merges the warps' sums and writes the tile.
template <int Queries>
BP_DEVICE void write_tile(const AttentionParams& p, const Tile& t, const WarpSums<Queries>& sums) {
  sync_block();
  const int warps = block_size() / kWarp;
  BP_NO_UNROLL
  for (int item = 4 * thread_index(); item < Queries * kValueTile; item += 4 * block_size()) {
    const int row = item / kValueTile;
    const int column = item % kValueTile;
    if (t.query + row >= p.queries || t.column + column >= p.value_size) continue;
    float peak = -INFINITY;
    for (int warp = 0; warp < warps; ++warp) peak = fmaxf(peak, sums.peak[warp][row]);
    float weight = 0;
    Quad y{};
    for (int warp = 0; warp < warps; ++warp) {
      const float factor = relative_weight(sums.peak[warp][row], peak);
      weight += factor * sums.weight[warp][row];
      BP_UNROLL
      for (int j = 0; j < 4; ++j) y.at[j] += factor * sums.values[warp][row][column + j];
    }
    const bool zeros = p.zero_if_nan ? !(weight > 0) : weight == 0 && !p.nan_if_hidden;
    BP_UNROLL
    for (float& value : y.at) value = zeros ? 0.0F : value / weight;
    const int64_t at = (t.batch * p.out.batch) + (t.head * p.out.head) +
                       ((t.query + row) * p.out.position) + t.column + column;
    store_quad({p.out.data, p.type}, at, p.value_size - t.column - column, p.quads, y);
  }
}

struct PlainShared {
  Quad queries[kPlainQueries][kMaxHeadSize / 4];
  Quad weights[kAttentionWarps][kKeyTile][kPlainQueries / 4];
  WarpSums<kPlainQueries> sums;
};

/// One warp's running softmax. A lane holds two columns of the result, and its own keys' weight.
struct PlainState {
  float peak[kPlainQueries], weight[kPlainQueries], values[kPlainQueries][2];
};

/// Scores one key in each lane against the block's queries, and gives their softmax terms.
BP_DEVICE void weigh_keys(const AttentionParams& p, bp_dtype type, bool quads, const Tile& t,
                          int key, const PlainShared& memory, PlainState& state, Quad* terms) {
  float dots[kPlainQueries] = {};
  const int64_t row = t.k + (lesser(key, t.keys - 1) * p.k.position);
  for (int d = 0; d < p.head_size; d += 4) {
    const Quad k = load_quad({p.k.data, type}, row + d, p.head_size - d, quads);
    BP_UNROLL
    for (int q = 0; q < kPlainQueries; ++q) {
      const Quad query = memory.queries[q][d / 4];
      BP_UNROLL
      for (int j = 0; j < 4; ++j) dots[q] += query.at[j] * k.at[j];
    }
  }
  BP_UNROLL
  for (int q = 0; q < kPlainQueries; ++q) {
    const float x = score(p, t, t.query + q, key, dots[q]);
    const float peak = fmaxf(state.peak[q], across_lanes(x, kWarp, Largest{}));
    const float decay = relative_weight(state.peak[q], peak);
    const float term = relative_weight(x, peak);
    terms[q / 4].at[q % 4] = term;
    state.peak[q] = peak;
    state.weight[q] = (state.weight[q] * decay) + term;
    state.values[q][0] *= decay;
    state.values[q][1] *= decay;
  }
}

/// Adds `count` rows of V, from `first` on, each by its terms.
BP_DEVICE void add_values(const AttentionParams& p, bp_dtype type, const Tile& t, int first,
                          int count, const Quad (*terms)[kPlainQueries / 4], PlainState& state) {
  // Lanes past the last column repeat it, so that the loop has no branch; nothing reads their sums.
  const int column = t.column + (thread_index() % kWarp);
  const int64_t low = t.v + lesser(column, p.value_size - 1);
  const int64_t high = t.v + lesser(column + kWarp, p.value_size - 1);
  for (int key = 0; key < count; ++key) {
    const float a = load_real({p.v.data, type}, low + ((first + key) * p.v.position));
    const float b = load_real({p.v.data, type}, high + ((first + key) * p.v.position));
    BP_UNROLL
    for (int q = 0; q < kPlainQueries; ++q) {
      const float term = terms[key][q / 4].at[q % 4];
      state.values[q][0] += term * a;
      state.values[q][1] += term * b;
    }
  }
}

BP_DEVICE void attend_plainly(const AttentionParams& p, bp_dtype type, bool quads) {
  auto& memory = shared<PlainShared>();
  const Tile t = find_tile(p, kPlainQueries);
  const int lane = thread_index() % kWarp;
  const int warp = thread_index() / kWarp;
  const int row_quads = (p.head_size + 3) / 4;
  BP_NO_UNROLL
  for (int item = thread_index(); item < kPlainQueries * row_quads; item += block_size()) {
    const int row = item / row_quads;
    const int d = item % row_quads * 4;
    const int64_t at = t.q + (lesser(t.query + row, p.queries - 1) * p.q.position) + d;
    memory.queries[row][d / 4] = load_quad({p.q.data, type}, at, p.head_size - d, quads);
  }
  sync_block();

  PlainState state{};
  BP_UNROLL
  for (float& peak : state.peak) peak = -INFINITY;
  BP_NO_UNROLL
  for (int first = t.key_begin + (warp * kKeyTile); first < t.key_end; first += block_size()) {
    weigh_keys(p, type, quads, t, first + lane, memory, state, memory.weights[warp][lane]);
    sync_warp();
    add_values(p, type, t, first, lesser(kKeyTile, t.key_end - first), memory.weights[warp], state);
    sync_warp();
  }
  BP_UNROLL
  for (int q = 0; q < kPlainQueries; ++q) {
    const float weight = across_lanes(state.weight[q], kWarp, Sum{});
    memory.sums.values[warp][q][lane] = state.values[q][0];
    memory.sums.values[warp][q][lane + kWarp] = state.values[q][1];
    if (lane == 0) {
      memory.sums.peak[warp][q] = state.peak[q];
      memory.sums.weight[warp][q] = weight;
    }
  }
  write_tile(p, t, memory.sums);
}

/// The usual case is compiled apart, so that its loops have no branch and their loads overlap.
BP_DEVICE void attention_plain(const AttentionParams& p) {
  if (p.type == BP_F32 && p.quads) {
    attend_plainly(p, BP_F32, true);
  } else {
    attend_plainly(p, p.type, false);
  }
}

}  // namespace bp_cuda
