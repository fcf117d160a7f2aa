// The three transforms of Winograd's F(2x2, 3x3) and F(4x4, 3x3). A tile of `size` by `size`
// outputs becomes (size + 2)^2 points, at each of which the convolution is a matrix product.
#pragma once

#include "base/activation.hpp"

namespace backplane::cpu {

constexpr size_t kMostPoints = 36;

/// Where a tile's outputs go, for one panel of channels. Offsets and steps are in elements.
struct TileResult {
  float* y;
  const float* residual;  ///< Optional, and laid out like y.
  const float* bias;
  Activation activation;
  size_t rows;  ///< Those that lie inside the image.
  size_t columns;
  size_t channels;
  size_t row_step;
  size_t column_step;
};

/// In each, `step` is the distance from one point to the next, and channels are adjacent.
struct Transforms {
  /// From 9 taps, each a panel wide.
  void (*weights)(const float* taps, float* points, size_t step);
  /// From (size + 2)^2 pixels. It writes whole vectors.
  void (*input)(const float* const* pixels, size_t channels, float* points, size_t step);
  void (*output)(const float* points, size_t step, const TileResult& result);
};

/// `size` is 2 or 4.
const Transforms& transforms(const Machine& machine, size_t size);

}  // namespace backplane::cpu
