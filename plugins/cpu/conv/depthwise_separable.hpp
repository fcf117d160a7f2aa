// A depthwise convolution and the 1 by 1 ones on either side of it, run a few rows at a time, so
// that the wide tensors between them never leave the cache.
#pragma once

#include "conv/method.hpp"

namespace backplane::cpu {

class Separable {
 public:
  /// One side, which may be absent.
  struct Side {
    const Im2col* layer = nullptr;
    /// The bytes of a pixel on its far side, and of a pixel of its residual.
    size_t pixel_bytes = 0;
    size_t residual_bytes = 0;
  };

  /// The depthwise layer reads f32, and writes elements of `width` bytes.
  Separable(const Machine& machine, const Window& window, Side expand, const Depthwise& depthwise,
            size_t width, Side project);

  /// False for an image with too few rows to share out.
  bool pays() const;
  size_t scratch_bytes() const { return machine_.workers() * worker_bytes_; }
  void run(const Operands& operands) const;

 private:
  /// The lines [first, last) of one image.
  void run_lines(const Operands& operands, size_t image, size_t first, size_t last,
                 std::byte* scratch) const;
  /// Expands the rows [first, last) of an image into the ring.
  void expand_rows(const char* image, size_t first, size_t last, float* ring) const;

  const Machine& machine_;
  Window window_;
  Side expand_;
  const Depthwise& depthwise_;
  Side project_;
  size_t band_;        ///< The lines that are computed at once.
  size_t ring_;        ///< The rows of the image that those read.
  size_t row_floats_;  ///< Of the depthwise layer's input.
  size_t line_bytes_;  ///< Of its output.
  size_t band_offset_;
  size_t spare_offset_;
  size_t worker_bytes_;
};

}  // namespace backplane::cpu
