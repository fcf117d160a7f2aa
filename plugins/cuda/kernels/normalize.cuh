// Softmax and the norms: one block for each row.
#pragma once

#include "map.cuh"
#include "normalize_params.hpp"
#include "reduce.cuh"

namespace bp_cuda {

/// Room for three reductions, so that no barrier is needed between them.
struct WarpResults {
  float of[3][kBlock / kWarp];
};

/// Combines a value of every thread, and gives all of them the result. `round` counts up.
template <class Combine>
BP_DEVICE float across_block(float value, int round, const Combine& combine) {
  value = across_lanes(value, kWarp, combine);
  if (block_size() == kWarp) return value;
  float* results = shared<WarpResults>().of[round];
  if (thread_index() % kWarp == 0) results[thread_index() / kWarp] = value;
  sync_block();
  value = results[0];
  for (int warp = 1; warp < block_size() / kWarp; ++warp) value = combine(value, results[warp]);
  return value;
}

BP_DEVICE void softmax(const LineParams& p) {
  const int64_t start = line_start(p);
  const auto each = [&](const auto& body) {
    for (int64_t i = thread_index(); i < p.length; i += block_size()) {
      body(start + (i * p.inner), load_real(p.in, start + (i * p.inner)));
    }
  };
  float peak = -INFINITY;
  each([&](int64_t, float x) { peak = fmaxf(peak, x); });
  peak = across_block(peak, 0, Largest{});
  // The peak's own term of 1 is kept apart, so that the logarithm keeps what is tiny beside it.
  Total<float> own;
  float peaks = 0;
  each([&](int64_t, float x) {
    const bool apart = p.log && x - peak == 0;
    peaks += apart ? 1.0F : 0.0F;
    own.add(apart ? 0.0F : expf(x - peak));
  });
  const float sum = across_block(own.value, 1, Sum{});
  const float factor = p.log ? log1pf(sum + (across_block(peaks, 2, Sum{}) - 1)) : 1.0F / sum;
  each([&](int64_t at, float x) {
    store(p.out, at, p.log ? x - peak - factor : expf(x - peak) * factor);
  });
}

BP_DEVICE void lp_norm(const LineParams& p) {
  const int64_t start = line_start(p);
  Total<float> own;
  for (int64_t i = thread_index(); i < p.length; i += block_size()) {
    own.add(term(p.op, load_real(p.in, start + (i * p.inner))));
  }
  const float sum = across_block(own.value, 0, Sum{});
  const float size = p.op == ReduceOp::l2 ? sqrtf(sum) : sum;
  for (int64_t i = thread_index(); i < p.length; i += block_size()) {
    const int64_t at = start + (i * p.inner);
    store(p.out, at, size == 0 ? 0 : load_real(p.in, at) / size);
  }
}

/// A thread makes one element.
BP_DEVICE void local_response(const ResponseParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t channel = i / p.inner % p.channels;
    const int64_t last = lesser(p.size / 2, p.channels - 1 - channel);
    float sum = 0;
    for (int64_t step = -lesser((p.size - 1) / 2, channel); step <= last; ++step) {
      const float x = load_real(p.in, i + (step * p.inner));
      sum += x * x;
    }
    store(p.out, i, load_real(p.in, i) / powf(p.bias + (p.alpha * sum), p.beta));
  });
}

/// Four elements of this block's row, with the residual added.
BP_DEVICE Quad norm_input(const NormParams& p, int64_t column) {
  const int64_t at = (block_index() * p.length) + column;
  Quad x = load_quad(p.in, at, p.length - column, p.quads);
  if (p.residual.data == nullptr) return x;
  add_quad(x, load_quad(p.residual, at, p.length - column, p.quads));
  BP_UNROLL
  for (float& value : x.at) value = rounded(p.sum.type, value);
  return x;
}

/// The scale or bias of four elements.
BP_DEVICE Quad norm_weights(const NormParams& p, Source weights, int64_t column) {
  Quad quad{};
  if (weights.data == nullptr) return quad;
  const int64_t first = p.groups == 1 ? 0 : block_index() % p.groups * p.group_step;
  if (p.repeat == 1) return load_quad(weights, first + column, p.length - column, p.quads);
  BP_UNROLL
  for (int j = 0; j < 4; ++j) {
    if (column + j < p.length) quad.at[j] = load_real(weights, first + ((column + j) / p.repeat));
  }
  return quad;
}

/// A thread keeps its first four elements in registers, so rows of up to 1,024 are read once.
BP_DEVICE void norm(const NormParams& p) {
  const int64_t own = 4 * static_cast<int64_t>(thread_index());
  const Quad kept = own < p.length ? norm_input(p, own) : Quad{};
  const auto each = [&](const auto& body) {
    BP_NO_UNROLL
    for (int64_t column = own; column < p.length; column += 4 * block_size()) {
      body(column, column == own ? kept : norm_input(p, column));
    }
  };
  const auto length = static_cast<float>(p.length);
  float mean = 0;
  if (p.centre) {
    Total<float> sum;
    each([&](int64_t, const Quad& x) { sum.add((x.at[0] + x.at[1]) + (x.at[2] + x.at[3])); });
    mean = across_block(sum.value, 0, Sum{}) / length;
  }
  Total<float> squares;
  each([&](int64_t column, const Quad& x) {
    float four = 0;
    BP_UNROLL
    for (int j = 0; j < 4; ++j) {
      if (column + j < p.length) four += (x.at[j] - mean) * (x.at[j] - mean);
    }
    squares.add(four);
  });
  const float inverse = 1.0F / sqrtf((across_block(squares.value, 1, Sum{}) / length) + p.epsilon);

  each([&](int64_t column, const Quad& x) {
    const Quad scale = norm_weights(p, p.scale, column);
    Quad y = norm_weights(p, p.bias, column);
    BP_UNROLL
    for (int j = 0; j < 4; ++j) y.at[j] += (x.at[j] - mean) * inverse * scale.at[j];
    const int64_t at = (block_index() * p.length) + column;
    const int64_t valid = p.length - column;
    if (p.sum.data != nullptr) store_quad(p.sum, at, valid, p.quads, x);
    if (p.out.data != nullptr) store_quad(p.out, at, valid, p.quads, y);
    if (p.converted.data != nullptr) store_quad(p.converted, at, valid, p.quads, y);
  });
  if (thread_index() != 0) return;
  if (p.mean.data != nullptr) store(p.mean, block_index(), mean);
  if (p.inverse_deviation.data != nullptr) store(p.inverse_deviation, block_index(), inverse);
}

}  // namespace bp_cuda
