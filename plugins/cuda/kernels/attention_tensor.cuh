// Attention on tensor cores, for f16 and bf16 whose rows are aligned to eight elements.
//
// In an mma.m16n8k16, lane 4g + t holds rows g and g + 8 of A at columns 2t, 2t + 1, 2t + 8 and
// 2t + 9; column g of B at those rows; and rows g and g + 8 of C at columns 2t and 2t + 1. Which
// element of a head stands at which of these places is ours to choose, as long as we choose alike
// on both sides. So a lane loads runs of adjacent elements straight from memory, with no staging.
#pragma once

#include "attention.cuh"

namespace bp_cuda {

/// A head is read in spans of this many elements, eight of Q and K or four of V for each lane.
constexpr int kSpan = 32;
constexpr int kValueSpans = kValueTile / kSpan;
/// An mma scores eight keys, and weighs the values of sixteen.
constexpr int kScoreTiles = kKeyTile / 8;
constexpr int kWeightTiles = kKeyTile / 16;

/// 2N elements of a row from `column` on, or zeros if they are not there.
template <int N>
BP_DEVICE Words<N> load_run(const Heads& from, int64_t head, int row, int rows, int column,
                            int columns) {
  if (row >= rows || column >= columns) return {};
  const uint16_t* first = static_cast<const uint16_t*>(from.data) + head + (row * from.position);
  return *static_cast<const Words<N>*>(static_cast<const void*>(first + column));
}

/// Element `j` of two runs, side by side.
BP_DEVICE uint32_t interleave(const Words<2>& low, const Words<2>& high, int j) {
  const int shift = 16 * (j % 2);
  return ((low.word[j / 2] >> shift) & 0xffffU) | ((high.word[j / 2] >> shift) << 16);
}

/// One warp's running softmax. A lane holds its share of queries g and g + 8.
struct TensorState {
  float peak[2], weight[2];
  float values[kValueSpans][4][4];
};

/// Replaces the dot products of the keys from `first` on by their softmax terms.
BP_DEVICE void weigh_scores(const AttentionParams& p, const Tile& t, int first,
                            float (&scores)[kScoreTiles][4], TensorState& state) {
  const int lane = thread_index() % kWarp;
  BP_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int query = t.query + (lane / 4) + (8 * half);
    float peak = state.peak[half];
    BP_UNROLL
    for (int i = 0; i < 2 * kScoreTiles; ++i) {
      float& x = scores[i / 2][(2 * half) + (i % 2)];
      x = score(p, t, query, first + (8 * (i / 2)) + (2 * (lane % 4)) + (i % 2), x);
      peak = fmaxf(peak, x);
    }
    peak = across_lanes(peak, 4, Largest{});
    const float decay = relative_weight(state.peak[half], peak);
    state.peak[half] = peak;
    state.weight[half] *= decay;
    BP_UNROLL
    for (int i = 0; i < 2 * kScoreTiles; ++i) {
      float& x = scores[i / 2][(2 * half) + (i % 2)];
      x = rounded(p.type, relative_weight(x, peak));  // As the second product will see it.
      state.weight[half] += x;
    }
    BP_UNROLL
    for (int i = 0; i < kValueSpans * 8; ++i) {
      state.values[i / 8][i / 2 % 4][(2 * half) + (i % 2)] *= decay;
    }
  }
}

/// Takes in the kKeyTile keys from `first` on. Every load is issued before the first is needed.
template <int Spans>
BP_DEVICE void attend_keys(const AttentionParams& p, const Tile& t, int first,
                           const Words<4> (&q)[Spans][2], TensorState& state) {
  const int group = thread_index() % kWarp / 4;
  const int member = thread_index() % 4;
  const bool bf16 = p.type == BP_BF16;
  Words<4> k[kScoreTiles][Spans];
  BP_UNROLL
  for (int i = 0; i < kScoreTiles * Spans; ++i) {
    k[i / Spans][i % Spans] = load_run<4>(p.k, t.k, first + (8 * (i / Spans)) + group, t.key_end,
                                          (kSpan * (i % Spans)) + (8 * member), p.head_size);
  }
  Words<2> v[kValueSpans][kWeightTiles * 4];
  BP_UNROLL
  for (int i = 0; i < kValueSpans * kWeightTiles * 4; ++i) {
    const int slot = i / kValueSpans;
    const int key = first + (8 * (slot / 2)) + (2 * member) + (slot % 2);
    const int column = t.column + (kSpan * (i % kValueSpans)) + (4 * group);
    v[i % kValueSpans][slot] = load_run<2>(p.v, t.v, key, t.key_end, column, p.value_size);
  }

  float scores[kScoreTiles][4] = {};
  BP_UNROLL
  for (int step = 0; step < 2 * Spans; ++step) {
    const int span = step / 2;
    const int w = 2 * (step % 2);
    const uint32_t a[4] = {q[span][0].word[w], q[span][1].word[w], q[span][0].word[w + 1],
                           q[span][1].word[w + 1]};
    BP_UNROLL
    for (int tile = 0; tile < kScoreTiles; ++tile) {
      multiply_tiles(bf16, scores[tile], a, {k[tile][span].word[w], k[tile][span].word[w + 1]});
    }
  }
  weigh_scores(p, t, first, scores, state);

  BP_UNROLL
  for (int tile = 0; tile < kWeightTiles; ++tile) {
    const float* low = scores[2 * tile];
    const float* high = scores[(2 * tile) + 1];
    const uint32_t a[4] = {narrow_pair(p.type, low[0], low[1]), narrow_pair(p.type, low[2], low[3]),
                           narrow_pair(p.type, high[0], high[1]),
                           narrow_pair(p.type, high[2], high[3])};
    BP_UNROLL
    for (int i = 0; i < kValueSpans * 4; ++i) {
      const Words<2>* rows = &v[i / 4][4 * tile];
      multiply_tiles(bf16, state.values[i / 4][i % 4], a,
                     {interleave(rows[0], rows[1], i % 4), interleave(rows[2], rows[3], i % 4)});
    }
  }
}

/// For heads of up to Spans * kSpan elements.
template <int Spans>
BP_DEVICE void attend_on_tensor_cores(const AttentionParams& p) {
  const Tile t = find_tile(p, kTensorQueries);
  const int warp = thread_index() / kWarp;
  const int group = thread_index() % kWarp / 4;
  const int member = thread_index() % 4;
  Words<4> q[Spans][2];
  BP_UNROLL
  for (int i = 0; i < 2 * Spans; ++i) {
    q[i / 2][i % 2] = load_run<4>(p.q, t.q, t.query + group + (8 * (i % 2)), p.queries,
                                  (kSpan * (i / 2)) + (8 * member), p.head_size);
  }
  TensorState state{{-INFINITY, -INFINITY}, {}, {}};
  BP_NO_UNROLL
  for (int first = t.key_begin + (warp * kKeyTile); first < t.key_end; first += block_size()) {
    attend_keys(p, t, first, q, state);
  }

  auto& sums = shared<WarpSums<kTensorQueries>>();
  BP_UNROLL
  for (int half = 0; half < 2; ++half) {
    const int row = group + (8 * half);
    const float weight = across_lanes(state.weight[half], 4, Sum{});
    if (member == 0) {
      sums.peak[warp][row] = state.peak[half];
      sums.weight[warp][row] = weight;
    }
    // Column n of product j of a span is that span's element 4n + j.
    BP_UNROLL
    for (int i = 0; i < kValueSpans * 8; ++i) {
      sums.values[warp][row][(kSpan * (i / 8)) + (8 * member) + (i % 8)] =
          state.values[i / 8][i % 4][(2 * half) + (i / 4 % 2)];
    }
  }
  write_tile(p, t, sums);
}

BP_DEVICE void attention_tensor_64(const AttentionParams& p) { attend_on_tensor_cores<2>(p); }
BP_DEVICE void attention_tensor_128(const AttentionParams& p) { attend_on_tensor_cores<4>(p); }

}  // namespace bp_cuda
