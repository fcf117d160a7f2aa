// Pooling and direct convolution, with channels last. A thread makes one output element.
#pragma once

#include "map.cuh"

namespace bp_cuda {

/// Calls `body(pixel, tap)` for each tap of an output pixel's window that lies on the input.
/// Returns the number of taps on the input or its padding.
template <class Body>
BP_DEVICE int for_each_tap(const Window& w, int64_t pixel, const Body& body) {
  int first[3];
  BP_UNROLL
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t outer = pixel / w.out[axis];
    first[axis] =
        (static_cast<int>(pixel - (outer * w.out[axis])) * w.stride[axis]) - w.before[axis];
    pixel = outer;
  }
  int covered = 0;
  int tap = 0;
  BP_NO_UNROLL
  for (int i = 0, z = first[0]; i < w.kernel[0]; ++i, z += w.dilation[0]) {
    BP_NO_UNROLL
    for (int j = 0, y = first[1]; j < w.kernel[1]; ++j, y += w.dilation[1]) {
      for (int k = 0, x = first[2]; k < w.kernel[2]; ++k, x += w.dilation[2], ++tap) {
        covered += z < w.in[0] + w.after[0] && y < w.in[1] + w.after[1] && x < w.in[2] + w.after[2];
        if (z < 0 || z >= w.in[0] || y < 0 || y >= w.in[1] || x < 0 || x >= w.in[2]) continue;
        body((((((pixel * w.in[0]) + z) * w.in[1]) + y) * w.in[2]) + x, tap);
      }
    }
  }
  return covered;
}

BP_DEVICE void pool(const PoolParams& p) {
  for_each(p.count, [&](int64_t i) {
    const int64_t channel = i % p.channels;
    Total<float> sum;
    float peak = -INFINITY;
    int64_t best = -1;
    int seen = 0;
    const int covered = for_each_tap(p.window, i / p.channels, [&](int64_t pixel, int) {
      const auto x = load<float>(p.in, (pixel * p.channels) + channel);
      sum.add(p.power == 0 ? x : powf(fabsf(x), static_cast<float>(p.power)));
      if (best < 0 || x > peak || (is_nan(x) && !is_nan(peak))) best = pixel;
      peak = maximum(peak, x);
      ++seen;
    });
    if (p.indices != nullptr) p.indices[i] = best;
    if (p.out.data == nullptr) return;
    if (!is_real(p.out.type)) {
      const float least = p.out.type == BP_I8 ? INT8_MIN : 0;
      return store(p.out, i, static_cast<int64_t>(fmaxf(peak, least)));
    }
    const auto count = static_cast<float>(p.count_padding ? covered : seen);
    if (p.power != 0) return store(p.out, i, powf(sum.value, 1 / static_cast<float>(p.power)));
    store(p.out, i, p.average ? sum.value / count : peak);
  });
}

/// For depthwise convolutions, which are bound by memory, and for whatever cuDNN declines.
BP_DEVICE void convolve(const ConvParams& p) {
  const int64_t depth = p.channels / p.groups;
  const int64_t group_filters = p.filters / p.groups;
  const int64_t taps = int64_t{p.window.kernel[0]} * p.window.kernel[1] * p.window.kernel[2];
  for_each(p.count, [&](int64_t i) {
    const int64_t filter = i % p.filters;
    const int64_t first_channel = filter / group_filters * depth;
    Total<float> sum;
    for_each_tap(p.window, i / p.filters, [&](int64_t pixel, int tap) {
      const int64_t in = (pixel * p.channels) + first_channel;
      const int64_t weight = ((filter * taps) + tap) * depth;
      BP_NO_UNROLL
      for (int64_t c = 0; c < depth; ++c) {
        sum.add(load_real(p.in, in + c) * load_real(p.weights, weight + c));
      }
    });
    float total = sum.value;
    if (p.bias.data != nullptr) total += load_real(p.bias, filter);
    if (p.residual.data != nullptr) total += load_real(p.residual, i);
    store(p.out, i, activate(p.activation, total));
  });
}

}  // namespace bp_cuda
