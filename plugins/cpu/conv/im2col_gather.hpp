// im2col: copies what lies under a window into the rows of a matrix.
#pragma once

#include "base/window.hpp"

namespace backplane::cpu {

/// A row holds the channels of one group, for each tap in turn.
class Gatherer {
 public:
  /// `padding` is one element, of `width` bytes.
  Gatherer(const Window& window, const void* x, size_t groups, size_t width, uint16_t padding)
      : window_(window),
        x_(static_cast<const std::byte*>(x)),
        width_(width),
        pixel_(window.channels * width),
        cell_(pixel_ / groups),
        padding_(padding),
        inner_(window.width().inner()) {}

  /// Fills a row for each of `count` places. `stride` is in bytes.
  void gather(size_t group, size_t place, size_t count, std::byte* rows, size_t stride) const;

 private:
  /// One row of the window at each place. `from` is a row of the image, or null for padding.
  void gather_line(const std::byte* from, int64_t first, int64_t last, std::byte* to,
                   size_t stride) const;
  void gather_taps(const std::byte* from, WindowAxis::Taps taps, std::byte* to) const;
  void pad(std::byte* to, size_t bytes) const;

  const Window& window_;
  const std::byte* x_;
  size_t width_;
  size_t pixel_;
  size_t cell_;
  uint16_t padding_;
  WindowAxis::Range inner_;
};

}  // namespace backplane::cpu
