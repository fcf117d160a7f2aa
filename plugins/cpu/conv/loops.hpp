// The vector loops of depthwise, narrowly grouped and quantised convolutions.
#pragma once

#include "base/window.hpp"
#include "matmul/gemm.hpp"

namespace backplane::cpu {

struct Bounds {
  float low = 0;
  float high = 0;
};

/// How scaled sums become codes. Bounds are whole numbers, counted from the zero point.
struct Requantization {
  /// With a residual, the sums are first rounded within these bounds.
  Bounds inner_bounds;
  float inner_factor = 0;
  float residual_factor = 0;
  float residual_offset = 0;
  Bounds bounds;
  int32_t zero_point = 0;
};

/// The rows of one image. Row `i` is at `i % ring`, so that a few rows can stand in for them all.
struct ImageRows {
  const void* data;
  size_t ring;
  DType dtype = DType::f32;  ///< Or codes, for a window that ConvLoops::reads_codes.
  int32_t zero_point = 0;
};

/// Computed at once: 16 registers hold this many sums, and a row of the widest common window.
constexpr size_t kDepthwisePlaces = 7;

/// A part of a line of a depthwise convolution.
struct DepthwiseLine {
  const Window* window;
  ImageRows x;
  const float* weights;  ///< [taps][channels]
  const float* bias;
  Bounds bounds;
  int64_t row;
  int64_t first;
  int64_t last;
  void* y;  ///< For the place `first`. It gets floats from floats, and codes from codes.
  const Requantization* requantization;
};

/// sums[place][channel] += x[place][term][channel] * weights[term][channel], for every term.
struct ChannelProducts {
  const float* x = nullptr;
  const float* weights = nullptr;
  float* sums = nullptr;  ///< Each place has room for whole vectors.
  size_t places = 0;
  size_t terms = 0;
  size_t channels = 0;
  size_t x_step = 0;  ///< From one place to the next, in elements.
  size_t sums_step = 0;
};

struct ConvLoops {
  void (*add_channel_products)(const ChannelProducts& products);
  void (*depthwise)(const DepthwiseLine& line);
  bool (*reads_codes)(const Window& window);
  /// For an epilogue with bytes as its result and residual, and a Requantization as its context.
  Finish requantize;
  /// Rounds floats to codes, without a residual.
  void (*round_to_codes)(const Requantization& how, const float* x, void* y, size_t count);
  /// Copies bytes as unsigned integers of 1 or 2 bytes. 128 is added to signed ones.
  void (*recode)(const void* x, DType dtype, void* y, size_t width, size_t count);
};

const ConvLoops& conv_loops(const Machine& machine);

}  // namespace backplane::cpu
