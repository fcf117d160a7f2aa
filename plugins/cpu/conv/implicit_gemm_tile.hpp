// The loop for f32 layers whose weights stay in the cache. A few places at a time meet all the
// weights, so the image is read, and the result is written, once and in order.
#pragma once

#include <span>

#include "base/activation.hpp"
#include "matmul/panels.hpp"

namespace backplane::cpu {

/// Places whose windows lie an equal step apart in memory. Steps and offsets are in elements.
struct Strip {
  const float* x = nullptr;
  size_t places = 0;
  size_t place_step = 0;
  /// A window is these equally long runs of floats, in the order of the weights' rows.
  std::span<const size_t> runs;

  /// The weights of adjacent groups. Each reads the runs that follow those of the one before.
  std::span<const Panels> groups;
  const float* bias = nullptr;
  const float* residual = nullptr;  ///< Optional, and laid out like y. It may be y.
  Activation activation;
  float* y = nullptr;
  size_t y_step = 0;
};

void multiply_strip(const Machine& machine, const Strip& strip);

}  // namespace backplane::cpu
