// The three transforms of Winograd's minimal filtering. A tile of outputs becomes a few points, at
// each of which the convolution is a matrix product.
#pragma once

#include <span>

#include "base/activation.hpp"

namespace backplane::cpu {

constexpr size_t kMostPoints = 36;

/// F(size, taps) along one axis. F(1, 1) leaves it as it is.
struct Filtering {
  int64_t size = 1;
  int64_t taps = 1;

  constexpr int64_t edge() const { return size + taps - 1; }
};

/// Where a tile's outputs go, for some of the channels. Offsets and steps are in elements.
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
  Filtering down;
  Filtering across;
  /// Each tap is a panel wide.
  void (*weights)(const float* const* taps, float* points, size_t step);
  /// From as many pixels as there are points. It writes whole vectors.
  void (*input)(const float* const* pixels, size_t channels, float* points, size_t step);
  void (*output)(const float* points, size_t step, const TileResult& result);

  size_t points() const { return down.edge() * across.edge(); }
};

std::span<const Transforms> all_transforms(const Machine& machine);

}  // namespace backplane::cpu
