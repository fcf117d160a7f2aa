// The geometry of a window that slides over the spatial axes of an image.
#pragma once

#include "reference/view.hpp"

namespace reference {

/// One element of the kernel, and the pixel under it. Both are row-major indices.
struct Tap {
  Index weight;
  Index pixel;
};

struct Window {
  /// Reads strides, dilations, pads and auto_pad. `places` is the shape of the window's positions:
  /// the output of a convolution, or the input of a transposed one.
  Window(const Task& task, Shape image, Shape places, Shape kernel);

  /// The extent of the padded image that the window covers along an axis.
  Index reach(size_t axis) const;
  /// Replaces `found` with the taps at this place that are not on padding, in row-major order.
  void taps(Index place, std::vector<Tap>& found) const;
  /// The number of taps at this place that are on the image or its padding.
  double padded_taps(Index place) const;

  Shape image;
  Shape places;
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;  ///< Before each axis, then after each.
};

}  // namespace reference
