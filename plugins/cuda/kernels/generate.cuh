// Kernels that make each element from its position.
#pragma once

#include "elements.cuh"
#include "generate_params.hpp"

namespace bp_cuda {

/// An index out of range selects nothing.
BP_DEVICE void one_hot(const OneHotParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t at = (i / p.inner / p.depth * p.inner) + (i % p.inner);
    const int64_t place = i / p.inner % p.depth;
    const auto is = [&](int64_t index) {
      return is_real(p.indices.type) ? truncf(load_real(p.indices, at)) == static_cast<float>(index)
                                     : load_integer(p.indices, at) == index;
    };
    move(p.width, p.to, i, p.values, is(place) || is(place - p.depth) ? 1 : 0);
  });
}

BP_DEVICE void eye(const EyeParams& p) {
  for_each(p.count, [&](int64_t i) {
    store_any(p.out, i, (i % p.columns) - (i / p.columns) == p.diagonal ? 1.0F : 0.0F);
  });
}

/// The last step of SplitMix64.
BP_DEVICE uint64_t scrambled(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

/// Element i takes the i-th number of SplitMix64, so the grid's size changes nothing.
BP_DEVICE void draw(const RandomParams& p) {
  constexpr uint64_t golden = 0x9e3779b97f4a7c15U;
  constexpr float turn = 6.283185307179586F;
  constexpr uint64_t steps = 1 << 24;
  for_each(p.count, [&](int64_t i) {
    const uint64_t bits = scrambled(scrambled(p.seed) + (golden * static_cast<uint64_t>(i + 1)));
    const float u = static_cast<float>(bits % steps) / steps;
    const float v = static_cast<float>(bits / steps % steps) / steps;
    float y = 0;
    if (p.distribution == Distribution::bernoulli) {
      y = u < load_real(p.chances, i) ? 1 : 0;
    } else if (p.distribution == Distribution::normal) {
      y = p.a + (p.b * sqrtf(-2 * log1pf(-u)) * cosf(turn * v));
    } else {
      y = p.a + ((p.b - p.a) * u);
      if (rounded(p.out.type, y) >= p.b) y = p.a;  // Rounding must not reach the open end.
    }
    store_any(p.out, i, y);
  });
}

}  // namespace bp_cuda
