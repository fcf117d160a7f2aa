// The geometry of a window that slides over a channels-last image.
#pragma once

#include <algorithm>
#include <array>

#include "base/walk.hpp"

namespace backplane::cpu {

/// One spatial axis.
struct Slide {
  int64_t in = 1;
  int64_t out = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;

  /// The kernel's elements [first, last) lie on the image. Element 0 is at `start`.
  struct Taps {
    int64_t start;
    int64_t first;
    int64_t last;
  };

  struct Places {
    int64_t first;
    int64_t last;
  };

  /// The extent of the kernel on the image.
  int64_t span() const { return ((kernel - 1) * dilation) + 1; }
  /// Where the kernel's element 0 is.
  int64_t start(int64_t place) const { return (place * stride) - before; }
  /// Those where the whole kernel lies on the image. `last` may be below `first`.
  Places inner() const {
    const int64_t room = in + before - span();
    return {(std::max<int64_t>(before, 0) + stride - 1) / stride,
            room < 0 ? 0 : std::min(out, (room / stride) + 1)};
  }
  /// The pixels from the first to the last that the places [first, last) read.
  Places reach(int64_t first, int64_t last) const {
    return {std::clamp<int64_t>(start(first), 0, in),
            std::clamp<int64_t>(start(last - 1) + span(), 0, in)};
  }
  Taps taps(int64_t place) const {
    const int64_t start = this->start(place);
    if (start >= 0 && start + span() <= in) return {start, 0, kernel};
    const int64_t first = count_below(start, 0);
    return {start, first, std::max(first, count_below(start, in))};
  }
  /// How many of the kernel's elements lie below `limit`, if element 0 is at `start`.
  int64_t count_below(int64_t start, int64_t limit) const {
    return start >= limit ? 0 : std::min(kernel, ((limit - start - 1) / dilation) + 1);
  }
  bool is_pointwise() const { return kernel == 1 && stride == 1 && before == 0 && in == out; }
};

/// An image of fewer than three spatial axes has leading ones of size 1.
struct Window {
  static constexpr int kMaxAxes = 3;

  Window() = default;
  /// Reads strides, dilations, pads and auto_pad. `image` and `places` are channels-last shapes:
  /// of a convolution's input and output, or of a transposed one's output and input.
  Window(bp::Node node, const Shape& image, const Shape& places, const Shape& kernel);

  /// Refuses a node whose input has too many axes, or is not channels-last.
  static void check(bp::Node node);

  const Slide& depth() const { return axes[0]; }
  const Slide& height() const { return axes[1]; }
  const Slide& width() const { return axes[2]; }
  size_t taps() const { return depth().kernel * height().kernel * width().kernel; }
  /// The lines of places along the last axis, in the whole batch.
  size_t lines() const { return batch * depth().out * height().out; }
  size_t places() const { return lines() * width().out; }
  size_t pixels() const { return batch * depth().in * height().in * width().in; }

  size_t batch = 0;
  size_t channels = 0;  ///< Of the image.
  std::array<Slide, kMaxAxes> axes;
};

}  // namespace backplane::cpu
