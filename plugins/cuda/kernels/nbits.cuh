// Products with block-quantised weights. Sums are in f32, and activations are never rounded.
#pragma once

#include "codes.cuh"
#include "map.cuh"
#include "nbits_params.hpp"

namespace bp_cuda {

/// Where the packed zero points of a column start.
BP_DEVICE const uint8_t* packed_zeros(const BlockShape& s, const BlockWeights& w, int column) {
  return static_cast<const uint8_t*>(w.zeros.data) +
         (int64_t{column} * (((s.blocks * s.bits) + 7) / 8));
}

BP_DEVICE float zero_point(const BlockShape& s, const BlockWeights& w, int column, int block) {
  if (w.zeros.data == nullptr) return static_cast<float>(1 << (s.bits - 1));
  if (w.zeros.type != BP_U8) return load_real(w.zeros, (int64_t{column} * s.blocks) + block);
  return static_cast<float>(load_code({packed_zeros(s, w, column), s.bits, false}, block));
}

/// The four weights of a column from row `k` on, in any form of the op. Those past the end are 0.
BP_DEVICE Quad weights_at(const BlockShape& s, const BlockWeights& w, int column, int k,
                          Fault* fault) {
  const int64_t first_block = int64_t{column} * s.blocks;
  const uint8_t* bytes = w.codes + (((first_block << s.block_shift) + k) * s.bits / 8);
  uint32_t codes = bytes[0];
  if (s.bits > 2) codes |= uint32_t{bytes[1]} << 8;
  if (s.bits > 4) codes |= (uint32_t{bytes[2]} << 16) | (uint32_t{bytes[3]} << 24);
  Quad weights{};
  float scale = 0;
  float zero = 0;
  BP_UNROLL
  for (int j = 0; j < 4; ++j) {
    if (k + j >= s.depth) continue;
    if (j == 0 || w.groups != nullptr) {
      int block = w.groups == nullptr ? k >> s.block_shift : w.groups[k + j];
      if (block < 0 || block >= s.blocks) {
        *fault = Fault::block;
        block = 0;
      }
      scale = load_real({w.scales, s.type}, first_block + block);
      zero = zero_point(s, w, column, block);
    }
    const uint32_t code = (codes >> (j * s.bits)) & ((1U << s.bits) - 1);
    weights.at[j] = (static_cast<float>(code) - zero) * scale;
  }
  return weights;
}

BP_DEVICE void expand_blocks(const ExpandParams& p) {
  const int depth = p.shape.depth;
  const int column = p.first + static_cast<int>(block_index());
  for (int k = 4 * thread_index(); k < depth; k += 4 * block_size()) {
    store_quad({p.to, p.shape.type}, (block_index() * depth) + k, depth - k, depth % 4 == 0,
               weights_at(p.shape, p.weights, column, k, p.fault));
  }
}

BP_DEVICE float gated(float gate, float factor) { return gate * sigmoid(gate) * factor; }

BP_DEVICE void apply_gate(const GateParams& p) {
  for_each(p.count, [&](int64_t i) {
    store(p.gate, i, gated(load_real({p.gate.data, p.gate.type}, i), load_real(p.factor, i)));
  });
}

/// `factor` is the second layer's sum, and counts only if there is a gate.
BP_DEVICE void write_product(const BlockProductParams& p, int token, int column, float sum,
                             float factor) {
  const auto biased = [&](float x, const void* bias) {
    return bias == nullptr ? x : x + load_real({bias, p.shape.type}, column);
  };
  sum = biased(sum, p.layers[0].bias);
  store({p.y, p.shape.type}, (int64_t{token} * p.shape.columns) + column,
        p.gated ? gated(sum, biased(factor, p.layers[1].bias)) : activate(p.activation, sum));
}

/// For the forms and alignments that the kernels below do not take. A warp makes one element.
BP_DEVICE void multiply_blocks_plain(const BlockProductParams& p) {
  const BlockShape& s = p.shape;
  for_each(int64_t{p.tokens} * s.columns * kWarp, [&](int64_t i) {
    const auto token = static_cast<int>(i / kWarp % p.tokens);
    const auto column = static_cast<int>(i / kWarp / p.tokens);
    const auto dot = [&](const BlockWeights& layer) {
      float sum = 0;
      BP_NO_UNROLL
      for (int k = 4 * (thread_index() % kWarp); k < s.depth; k += 4 * kWarp) {
        const Quad a = load_quad({p.a, s.type}, (int64_t{token} * s.depth) + k, s.depth - k, false);
        const Quad w = weights_at(s, layer, column, k, p.fault);
        BP_UNROLL
        for (int j = 0; j < 4; ++j) sum += a.at[j] * w.at[j];
      }
      return across_lanes(sum, kWarp, Sum{});
    };
    const float sum = dot(p.layers[0]);
    const float factor = p.gated ? dot(p.layers[1]) : 0;
    if (thread_index() % kWarp == 0) write_product(p, token, column, sum, factor);
  });
}

// The fused kernels are bound by reading the weights, which each does once, in 16-byte loads.
//
// A block takes kLayerColumns columns of each of two layers; without a gate, the second are just
// the next columns of the first. Lane 8g + t has columns 2g and 2g + 1 of both, and of those it
// reads chunk t of every eight. The warps take turns along the depth, and add up at the end.
// They need: `a` and the codes aligned to 16 bytes, whole chunks, and packed zero points or none.
// To save registers, they count chunks and activations in 32 bits.

constexpr int kLaneColumns = 4;
static_assert(kWarp / kChunkLanes * kLaneColumns == 2 * kLayerColumns);

/// A chunk of each of a lane's columns. It holds raw bits, so that nothing waits for the loads
/// until the chunk's turn.
struct Chunks {
  Words<4> codes[kLaneColumns];
  uint32_t scale[kLaneColumns], zeros[kLaneColumns];
};

template <int Bits>
BP_DEVICE int block_of_chunk(const BlockShape& s, int chunk) {
  return (chunk * (kChunkBits / Bits)) >> s.block_shift;
}

template <int Bits>
BP_DEVICE Chunks fetch_chunks(const BlockProductParams& p, bp_dtype type,
                              const int (&columns)[kLaneColumns], int chunk) {
  constexpr uint32_t usual_zeros = Bits == 4 ? 0x88 : 0x80;
  const BlockShape& s = p.shape;
  const int column_chunks = (s.blocks << s.block_shift) / (kChunkBits / Bits);
  const int column_zeros = ((s.blocks * Bits) + 7) / 8;
  const int block = block_of_chunk<Bits>(s, chunk);
  Chunks got;
  BP_UNROLL
  for (int c = 0; c < kLaneColumns; ++c) {
    const BlockWeights& w = p.layers[c / 2];
    const auto index = [&](uint32_t in_column, int i) { return (columns[c] * in_column) + i; };
    const auto* codes = static_cast<const Words<4>*>(static_cast<const void*>(w.codes));
    const auto* zeros = static_cast<const uint8_t*>(w.zeros.data);
    got.codes[c] = codes[index(column_chunks, chunk)];
    got.scale[c] = type == BP_F32
                       ? bits_of(static_cast<const float*>(w.scales)[index(s.blocks, block)])
                       : static_cast<const uint16_t*>(w.scales)[index(s.blocks, block)];
    got.zeros[c] = zeros == nullptr ? usual_zeros : zeros[index(column_zeros, block * Bits / 8)];
  }
  return got;
}

/// Code `i` of a chunk, less its zero point. It is exact, and needs no slow conversion from an
/// integer: in the fraction of the right power of two, the bit at `shift` counts 1.
template <int Bits>
BP_DEVICE float centred_code(const Words<4>& codes, int i, float zero) {
  constexpr int fraction_bits = 23;
  constexpr int exponent_bias = 127;
  const int shift = i * Bits % 16;
  const uint32_t half = codes.word[i * Bits / 32] >> (i * Bits % 32 - shift);
  const uint32_t power = static_cast<uint32_t>(exponent_bias + fraction_bits - shift)
                         << fraction_bits;
  return float_of(mask_and_set(half, ((1U << Bits) - 1) << shift, power)) -
         (float_of(power) + zero);
}

/// Eight elements from a multiple of eight on.
BP_DEVICE void load_eight(const void* from, bp_dtype type, uint32_t i, float (&to)[8]) {
  if (type == BP_F32) {
    const Quad low = static_cast<const Quad*>(from)[i >> 2];
    const Quad high = static_cast<const Quad*>(from)[(i >> 2) + 1];
    BP_UNROLL
    for (int j = 0; j < 8; ++j) to[j] = j < 4 ? low.at[j % 4] : high.at[j % 4];
  } else {
    const Words<4> raw = static_cast<const Words<4>*>(from)[i >> 3];
    BP_UNROLL
    for (int j = 0; j < 8; ++j) to[j] = widen(type, raw.word[j / 2] >> (16 * (j % 2)));
  }
}

/// Adds the products of each column's first `Length` codes, and moves the rest to the front.
/// `rows` has the offset in `a` for each token.
template <int Bits, int Tokens, int Length>
BP_DEVICE void take_codes(const void* a, bp_dtype type, const uint32_t (&rows)[Tokens],
                          const float (&zero)[kLaneColumns], Chunks& got,
                          float (&dots)[Tokens][kLaneColumns]) {
  BP_UNROLL
  for (int k = 0; k < Length; k += 8) {
    float x[Tokens][8];
    BP_UNROLL
    for (int t = 0; t < Tokens; ++t) load_eight(a, type, rows[t] + k, x[t]);
    BP_UNROLL
    for (int i = 0; i < 8 * kLaneColumns; ++i) {
      const int c = i % kLaneColumns;
      const float w = centred_code<Bits>(got.codes[c], k + (i / kLaneColumns), zero[c]);
      BP_UNROLL
      for (int t = 0; t < Tokens; ++t) dots[t][c] += w * x[t][i / kLaneColumns];
    }
  }
  BP_UNROLL
  for (Words<4>& codes : got.codes) {
    constexpr int used = Length * Bits / 32;
    BP_UNROLL
    for (int w = used; w < 4; ++w) codes.word[w - used] = codes.word[w];
  }
}

/// Tokens past the last repeat it.
template <int Bits, int Tokens>
BP_DEVICE void add_chunks(const BlockProductParams& p, bp_dtype type, int first_token, int chunk,
                          Chunks got, float (&sums)[Tokens][kLaneColumns]) {
  constexpr int length = kChunkBits / Bits;
  constexpr int piece = Tokens == 1 ? 16 : 8;  // More activations at once would spill registers.
  const int zero_shift = block_of_chunk<Bits>(p.shape, chunk) * Bits % 8;
  float zero[kLaneColumns];
  BP_UNROLL
  for (int c = 0; c < kLaneColumns; ++c) {
    zero[c] = static_cast<float>((got.zeros[c] >> zero_shift) & ((1U << Bits) - 1));
  }
  float dots[Tokens][kLaneColumns] = {};
  BP_NO_UNROLL
  for (int k = chunk * length; k < (chunk + 1) * length; k += piece) {
    uint32_t rows[Tokens];
    BP_UNROLL
    for (int t = 0; t < Tokens; ++t) {
      rows[t] = (lesser(first_token + t, p.tokens - 1) * p.shape.depth) + k;
    }
    take_codes<Bits, Tokens, piece>(p.a, type, rows, zero, got, dots);
  }
  BP_UNROLL
  for (int i = 0; i < Tokens * kLaneColumns; ++i) {
    const int c = i % kLaneColumns;
    const float scale = type == BP_F32 ? float_of(got.scale[c]) : widen(type, got.scale[c]);
    sums[i / kLaneColumns][c] += scale * dots[i / kLaneColumns][c];
  }
}

/// A lane's share of the sums. For one token, the next chunks load while it works on these.
template <int Bits, int Tokens>
BP_DEVICE void sum_chunks(const BlockProductParams& p, bp_dtype type, int first_token,
                          const int (&columns)[kLaneColumns], float (&sums)[Tokens][kLaneColumns]) {
  const int chunks = p.shape.depth / (kChunkBits / Bits);
  const int step = block_size() / kWarp * kChunkLanes;
  int chunk = (thread_index() / kWarp * kChunkLanes) + (thread_index() % kChunkLanes);
  constexpr bool ahead = Tokens == 1;
  Chunks next{};
  if (ahead && chunk < chunks) next = fetch_chunks<Bits>(p, type, columns, chunk);
  BP_NO_UNROLL
  for (; chunk < chunks; chunk += step) {
    const Chunks got = ahead ? next : fetch_chunks<Bits>(p, type, columns, chunk);
    if (ahead && chunk + step < chunks) next = fetch_chunks<Bits>(p, type, columns, chunk + step);
    add_chunks<Bits>(p, type, first_token, chunk, got, sums);
  }
}

template <int Tokens>
struct ColumnSums {
  float of[kBlock / kWarp][Tokens][2][kLayerColumns];
};

/// The blocks of one column's tokens are adjacent, so that the later ones find it in the cache.
template <int Bits, int Tokens>
BP_DEVICE void multiply_blocks(const BlockProductParams& p) {
  const int token_blocks = (p.tokens + Tokens - 1) / Tokens;
  const int first_token = static_cast<int>(block_index()) % token_blocks * Tokens;
  const int second = p.gated ? 0 : kLayerColumns;
  const int first = static_cast<int>(block_index()) / token_blocks * (kLayerColumns + second);
  const int own = thread_index() % kWarp / kChunkLanes * 2;
  int columns[kLaneColumns];
  BP_UNROLL
  for (int c = 0; c < kLaneColumns; ++c) {
    columns[c] = lesser(first + (c / 2 * second) + own + (c % 2), p.shape.columns - 1);
  }

  // Each dtype is compiled apart, so that the loop has no branch between its loads.
  float sums[Tokens][kLaneColumns] = {};
  switch (p.shape.type) {
    case BP_F32: sum_chunks<Bits>(p, BP_F32, first_token, columns, sums); break;
    case BP_F16: sum_chunks<Bits>(p, BP_F16, first_token, columns, sums); break;
    default: sum_chunks<Bits>(p, BP_BF16, first_token, columns, sums); break;
  }
  auto& warps = shared<ColumnSums<Tokens>>();
  BP_UNROLL
  for (int i = 0; i < Tokens * kLaneColumns; ++i) {
    const int c = i % kLaneColumns;
    const float sum = across_lanes(sums[i / kLaneColumns][c], kChunkLanes, Sum{});
    if (thread_index() % kChunkLanes != 0) continue;
    warps.of[thread_index() / kWarp][i / kLaneColumns][c / 2][own + (c % 2)] = sum;
  }
  sync_block();

  static_assert(Tokens * kLayerColumns <= kWarp);
  const int t = thread_index() / kLayerColumns;
  const int c = thread_index() % kLayerColumns;
  if (t >= Tokens || first_token + t >= p.tokens) return;
  float total[2] = {};
  for (int warp = 0; warp < block_size() / kWarp; ++warp) {
    total[0] += warps.of[warp][t][0][c];
    total[1] += warps.of[warp][t][1][c];
  }
  if (first + c < p.shape.columns) write_product(p, first_token + t, first + c, total[0], total[1]);
  if (!p.gated && first + second + c < p.shape.columns) {
    write_product(p, first_token + t, first + second + c, total[1], 0);
  }
}

BP_DEVICE void multiply_4_bits_one(const BlockProductParams& p) { multiply_blocks<4, 1>(p); }
BP_DEVICE void multiply_8_bits_one(const BlockProductParams& p) { multiply_blocks<8, 1>(p); }
BP_DEVICE void multiply_4_bits_few(const BlockProductParams& p) {
  multiply_blocks<4, kFewTokens>(p);
}
BP_DEVICE void multiply_8_bits_few(const BlockProductParams& p) {
  multiply_blocks<8, kFewTokens>(p);
}

}  // namespace bp_cuda
