// The three transforms of Winograd's minimal filtering. A tile of outputs becomes a few points, at
// each of which the convolution is a matrix product.
#pragma once

#include <span>

#include "conv/loops.hpp"

namespace backplane::cpu {

constexpr size_t kMostPoints = 36;

/// F(size, taps) along one axis. F(1, 1) leaves it as it is.
struct Filtering {
  int64_t size = 1;
  int64_t taps = 1;

  constexpr int64_t edge() const { return size + taps - 1; }
};

/// The pixels of a tile, one for each point.
struct TileSource {
  const std::byte* pixels[kMostPoints];
  size_t channels;
  DType dtype;
  int32_t zero_point;
};

/// Where a tile's outputs go, for some of the channels. Offsets and steps are in elements.
struct TileResult {
  void* y;
  const void* residual;  ///< Optional, and laid out like y.
  const float* bias;
  Activation activation;
  // For integers.
  const float* scales;
  const Requantization* requantization;
  DType residual_dtype = DType::f32;

  size_t rows;  ///< Those that lie inside the image.
  size_t columns;
  size_t channels;
  size_t row_step;
  size_t column_step;
};

/// In each, `step` is the distance from one point to the next, in units of 32 bits, and channels
/// are adjacent.
struct Transforms {
  Filtering down;
  Filtering across;
  /// Each tap is a panel wide.
  void (*weights)(const float* const* taps, float* points, size_t step);
  /// It writes whole vectors, and returns the sum of their squares, or 0 for integers.
  float (*input)(const TileSource& source, float* points, size_t step);
  void (*output)(const float* points, size_t step, const TileResult& result);

  size_t points() const { return down.edge() * across.edge(); }
};

/// For f32. Or if `integer`, exactly, for codes: weights become whole numbers, inputs i16 and sums
/// i32.
std::span<const Transforms> all_transforms(const Machine& machine, bool integer);

/// Integer weights up to this size still fit i16 once they are transformed.
constexpr float kLargestIntegerWeight = 227;
/// Integer results must be smaller than this, since the transforms use 6 of their 32 bits.
constexpr float kIntegerResultLimit = 1 << 25;

}  // namespace backplane::cpu
