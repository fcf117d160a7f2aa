// Exact products of 8-bit codes. integer_params.hpp states the layouts. Sums wrap around at 32
// bits.
#pragma once

#include "codes.cuh"
#include "integer_params.hpp"
#include "window.cuh"

namespace bp_cuda {

/// A code as a signed byte has it. One that is absent is 0 in the dtype of `codes`.
BP_DEVICE int32_t load_signed(const ByteOperand& of, Source from, int64_t i) {
  const auto code = from.data == nullptr ? 0 : static_cast<int32_t>(load_integer(from, i));
  return of.codes.type == BP_U8 ? code + INT8_MIN : code;
}

BP_DEVICE LineFacts facts_at(const ByteOperand& of, int64_t scale, int64_t zero) {
  return {0, load_signed(of, of.zero, zero),
          of.scale.data == nullptr ? 1.0F : load_real(of.scale, scale)};
}

/// Calls `body(line)` in every lane of one warp, for each line of all the matrices.
template <class Body>
BP_DEVICE void for_each_line(const Packed& packed, const Body& body) {
  for_each(packed.matrices * packed.padded_lines * kWarp, [&](int64_t i) { body(i / kWarp); });
}

/// A warp packs one line, of which `depth` elements exist. `offset_of(k)` is where element k lies
/// among the codes, or -1 for a window's padding, which stands for zero.
template <class Offset>
BP_DEVICE void pack_line(const ByteOperand& from, const Packed& to, int64_t line, int depth,
                         bool words, LineFacts facts, const Offset& offset_of) {
  constexpr uint32_t each_byte = 0x01010101U;
  const uint32_t flip = from.codes.type == BP_U8 ? 0x80U * each_byte : 0;
  auto* target = static_cast<uint32_t*>(static_cast<void*>(to.bytes + (line * to.padded_depth)));
  const int lane = thread_index() % kWarp;
  for (int k = 4 * lane; k < to.padded_depth; k += 4 * kWarp) {
    uint32_t word = 0;
    if (words && k < depth) {
      const int64_t at = offset_of(k);
      word = at < 0 ? (facts.zero & UINT8_MAX) * each_byte
                    : static_cast<const uint32_t*>(from.codes.data)[at >> 2] ^ flip;
    } else {
      BP_NO_UNROLL
      for (int j = 0; j < 4 && k + j < depth; ++j) {
        const int64_t at = offset_of(k + j);
        const int32_t code = at < 0 ? facts.zero : load_signed(from, from.codes, at);
        word |= static_cast<uint32_t>(code & UINT8_MAX) << (8 * j);
      }
    }
    target[k / 4] = word;
    facts.sum = dot_bytes(word, each_byte, facts.sum);
  }
  BP_UNROLL
  for (int half = kWarp / 2; half > 0; half /= 2) {
    facts.sum += bits_of(shuffle_xor(float_of(facts.sum), half));
  }
  if (lane == 0) to.facts[line] = facts;
}

BP_DEVICE void pack_lines(const PackParams& p) {
  for_each_line(p.to, [&](int64_t line) {
    const int64_t own = line % p.to.padded_lines;
    const bool exists = own < p.to.lines;
    int64_t offset[3];
    locate(p.walk, (line / p.to.padded_lines * p.to.lines) + (exists ? own : 0), offset);
    pack_line(p.from, p.to, line, exists ? p.to.depth : 0, p.words,
              facts_at(p.from, offset[1], offset[2]),
              [&](int k) { return offset[0] + (k / p.run * p.run_step) + (k % p.run * p.step); });
  });
}

BP_DEVICE void pack_windows(const PackWindowsParams& p) {
  const Window& w = p.window;
  for_each_line(p.to, [&](int64_t line) {
    const int64_t group = line / p.to.lines;
    int64_t image = p.first + (line % p.to.lines);
    int start[3];
    BP_UNROLL
    for (int axis = 2; axis >= 0; --axis) {
      start[axis] = (static_cast<int>(image % w.out[axis]) * w.stride[axis]) - w.before[axis];
      image /= w.out[axis];
    }
    pack_line(p.from, p.to, line, p.to.depth, p.words, facts_at(p.from, 0, 0), [&](int k) {
      const int tap = k / p.group_channels;
      const int row = tap / w.kernel[2];
      const int z = start[0] + (row / w.kernel[1] * w.dilation[0]);
      const int y = start[1] + (row % w.kernel[1] * w.dilation[1]);
      const int x = start[2] + (tap % w.kernel[2] * w.dilation[2]);
      if (z < 0 || z >= w.in[0] || y < 0 || y >= w.in[1] || x < 0 || x >= w.in[2]) {
        return int64_t{-1};
      }
      const int64_t pixel = (((((image * w.in[0]) + z) * w.in[1]) + y) * w.in[2]) + x;
      return (((pixel * p.to.matrices) + group) * p.group_channels) + (k % p.group_channels);
    });
  });
}

/// The threads of a block are a square with this side, and each makes 4 x 4 sums, so far apart.
constexpr int kByteSide = kByteTile / 4;
/// A step takes this many vectors of each line, one for each thread.
constexpr int kByteVectors = kBlock / kByteTile;
static_assert(kByteSide * kByteSide == kBlock);

/// A spare vector in each row puts adjacent lines in different banks.
struct ByteTiles {
  Words<4> a[kByteTile][kByteVectors + 1], b[kByteTile][kByteVectors + 1];
};

BP_DEVICE void multiply_byte_tiles(const ByteTiles& tiles, int row, int column,
                                   uint32_t (&sums)[4][4]) {
  BP_UNROLL
  for (int v = 0; v < kByteVectors; ++v) {
    BP_UNROLL
    for (int i = 0; i < 4 * 4; ++i) {
      const Words<4> a = tiles.a[row + (i / 4 * kByteSide)][v];
      const Words<4> b = tiles.b[column + (i % 4 * kByteSide)][v];
      uint32_t& sum = sums[i / 4][i % 4];
      BP_UNROLL
      for (int w = 0; w < 4; ++w) sum = dot_bytes(a.word[w], b.word[w], sum);
    }
  }
}

/// Needs kBlock threads.
BP_DEVICE void multiply_bytes(const ByteProductParams& p) {
  const ByteProductShape& s = p.shape;
  const int64_t across = (s.n + kByteTile - 1) / kByteTile;
  const int64_t down = (s.m + kByteTile - 1) / kByteTile;
  const int64_t left = block_index() % across * kByteTile;
  const int64_t top = block_index() / across % down * kByteTile;
  const int64_t matrix = block_index() / across / down;
  const int line = thread_index() / kByteVectors;
  const int vector = thread_index() % kByteVectors;
  const auto fetch = [&](const int8_t* from, int64_t first, int64_t lines, int64_t k) {
    k += int64_t{vector} * kLineAlignment;
    if (first + line >= lines || k >= s.depth) return Words<4>{};
    const void* at = from + (((matrix * lines) + first + line) * s.depth) + k;
    return *static_cast<const Words<4>*>(at);
  };

  auto& tiles = shared<ByteTiles>();
  const int row = thread_index() / kByteSide;
  const int column = thread_index() % kByteSide;
  uint32_t sums[4][4] = {};
  Words<4> a = fetch(p.a, top, s.m, 0);
  Words<4> b = fetch(p.b, left, s.n, 0);
  BP_NO_UNROLL
  for (int64_t k = 0; k < s.depth;) {
    tiles.a[line][vector] = a;
    tiles.b[line][vector] = b;
    sync_block();
    k += int64_t{kByteVectors} * kLineAlignment;
    a = fetch(p.a, top, s.m, k);
    b = fetch(p.b, left, s.n, k);
    multiply_byte_tiles(tiles, row, column, sums);
    sync_block();
  }
  BP_UNROLL
  for (int i = 0; i < 4 * 4; ++i) {
    const int64_t y = top + row + (int64_t{i / 4} * kByteSide);
    const int64_t x = left + column + (int64_t{i % 4} * kByteSide);
    if (y >= s.m || x >= s.n) continue;
    p.sums[(((matrix * s.m) + y) * s.n) + x] = static_cast<int32_t>(sums[i / 4][i % 4]);
  }
}

/// `scales` is the product of the two lines' scales.
BP_DEVICE void write_sum(const Rescale& r, int64_t row, int64_t column, uint32_t wrapped,
                         float scales) {
  const int64_t at = (row * r.columns) + column;
  int64_t sum = static_cast<int32_t>(wrapped);
  if (r.out.type == BP_I32) return store(r.out, at, sum);
  const float scale = load_real(r.scale, r.scale_by_column ? column : 0);
  if (is_real(r.out.type)) {
    float y = static_cast<float>(sum) * scale;
    if (r.bias.data != nullptr) y += load_real(r.bias, column);
    y = activate(r.activation, y);
    return store(r.out, at, r.residual.data == nullptr ? y : y + load_real(r.residual, at));
  }
  if (r.bias.data != nullptr) sum += load_integer(r.bias, column);
  const float low = r.out.type == BP_I8 ? INT8_MIN : 0;
  const int32_t code = to_code(static_cast<float>(sum) * (scales / scale), load<float>(r.zero, 0),
                               low, low + UINT8_MAX);
  store(r.out, at, int64_t{code});
}

/// A thread takes kColumnAlignment adjacent sums.
BP_DEVICE void finish_sums(const FinishSumsParams& p) {
  const int64_t runs = p.b.padded_lines / kColumnAlignment;
  for_each(p.a.matrices * p.a.lines * runs, [&](int64_t i) {
    const int64_t line = i / runs;
    const int64_t matrix = line / p.a.lines;
    const int64_t row = p.first_row + (matrix * p.row_step) + (line - (matrix * p.a.lines));
    const int64_t first = (i - (line * runs)) * kColumnAlignment;
    const LineFacts a = p.a.facts[line];
    const auto a_zero = static_cast<uint32_t>(a.zero);
    const uint32_t a_sum = a.sum - (a_zero * p.a.depth);
    const auto sums =
        static_cast<const Words<kColumnAlignment>*>(static_cast<const void*>(p.sums))[i];
    BP_UNROLL
    for (int j = 0; j < kColumnAlignment; ++j) {
      if (first + j >= p.b.lines) continue;
      const LineFacts b = p.b.facts[(matrix * p.b.padded_lines) + first + j];
      write_sum(p.rescale, row, (matrix * p.column_step) + first + j,
                sums.word[j] - (a_sum * b.zero) - (a_zero * b.sum), a.scale * b.scale);
    }
  });
}

/// For groups with too few filters to fill a tile, as a depthwise convolution has. A thread makes
/// one element.
BP_DEVICE void convolve_bytes(const IntegerConvParams& p) {
  const Packed& w = p.weights;
  const LineFacts a = facts_at(p.in, 0, 0);
  for_each(p.count, [&](int64_t i) {
    const int64_t place = i / p.rescale.columns;
    const int64_t filter = i - (place * p.rescale.columns);
    const int64_t group = filter / w.lines;
    const int64_t line = (group * w.padded_lines) + (filter - (group * w.lines));
    const LineFacts b = w.facts[line];
    uint32_t sum = 0;
    for_each_tap(p.window, place, [&](int64_t pixel, int tap) {
      const int64_t in = ((pixel * w.matrices) + group) * p.group_channels;
      const int8_t* weights = w.bytes + (line * w.padded_depth) + (int64_t{tap} * p.group_channels);
      BP_NO_UNROLL
      for (int c = 0; c < p.group_channels; ++c) {
        sum += (load_signed(p.in, p.in.codes, in + c) - a.zero) * (weights[c] - b.zero);
      }
    });
    write_sum(p.rescale, place, filter, sum, a.scale * b.scale);
  });
}

}  // namespace bp_cuda
