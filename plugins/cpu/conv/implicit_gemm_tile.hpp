// The loop for layers whose weights stay in the cache. A few places at a time meet all the
// weights, so the image is read, and the result is written, once and in order.
#pragma once

#include <span>

#include "base/activation.hpp"
#include "conv/loops.hpp"
#include "matmul/panels.hpp"

namespace backplane::cpu {

/// Places whose windows lie an equal step apart in memory. They hold f32, or u8 for int8_quads.
struct Strip {
  const std::byte* x = nullptr;
  size_t places = 0;
  size_t place_step = 0;  ///< In bytes, as the runs are.
  /// A window is equally long runs of whole steps at these offsets, in the weights' order.
  std::span<const size_t> runs;

  /// The weights of adjacent groups. Each reads the runs that follow those of the one before.
  std::span<const Panels> groups;
  const float* bias = nullptr;
  const void* residual = nullptr;  ///< Optional, and laid out like y. It may be y.
  Activation activation;
  void* y = nullptr;  ///< Floats from floats, and codes from codes.
  size_t y_step = 0;  ///< In elements.

  // For codes.
  int32_t zero_point = 0;
  const float* scales = nullptr;
  const Requantization* requantization = nullptr;
  bool signed_residual = false;
};

void multiply_strip(const Machine& machine, const Strip& strip);

}  // namespace backplane::cpu
