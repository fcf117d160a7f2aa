// The arguments of the kernels that read an image between its pixels, or spread values over one.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// The most axes that one Resize changes.
constexpr int kResizedAxes = 3;

struct alignas(16) ResizeTerm {
  int64_t offset;  // In the input, in elements.
  float weight;
};

/// Coordinate c of the output sums the terms from starts[c] up to starts[c + 1]. It is
/// position / step % extent.
struct ResizeAxis {
  const int64_t* starts;
  const ResizeTerm* terms;
  int64_t step, extent;
};

/// The walk covers the output, and its operand is the input without the axes that change. With a
/// `width`, each coordinate has one term, whose element of so many bytes is copied.
struct ResizeParams {
  Walk walk;
  ResizeAxis axes[kResizedAxes];
  Source in;
  Sink out;
  int width;
};

enum class Filter : int32_t { nearest, linear, cubic };
enum class Outside : int32_t { zeros, border, reflection };

/// How to read images of depth, height and width. Axes that they lack have extent 1.
struct Sampler {
  int32_t extent[3];
  Filter filter;
  Outside outside;
  bool corners;  // The image ends at the centres of its outer pixels.
};

/// Channels first. The grid has `axes` coordinates for each of an image's `places`, width first.
struct GridParams {
  Source in, grid;
  Sink out;
  Sampler sampler;
  int64_t count, channels, places;
  int axes;
};

struct AffineParams {
  Source theta;
  Sink out;
  int64_t count, extent[3];  // Width first.
  int axes;
  bool corners;
};

struct RegionParams {
  Source in, regions;
  const int64_t* images;
  Sink out;
  Sampler sampler;
  int64_t count, batch, channels, bins[2], ratio;
  float scale;
  bool half_pixel, largest;
  Fault* fault;
};

/// Makes the [channel, tap, place] columns of a 2-D DeformConv. Channels count through the batch,
/// and each `per_group` of them share their offsets and mask.
struct DeformParams {
  Source in, offsets, mask;
  Sink out;
  Window window;
  int64_t count, per_group;
};

/// Each pixel of a channels-last image sums the taps that fall on it. Without `weights`, `in` has
/// the value of each tap. With [channel of in, channel of the group, tap] weights, it has `depth`
/// channels for each group of `per_group`, and `channel` is the stride of a group.
struct FoldParams {
  Source in, weights, bias;
  Sink out;
  Window window;
  int64_t count, channels, depth, per_group;
  struct {
    int64_t image, place, tap, channel;
  } stride;
};

}  // namespace bp_cuda
