// The geometry that pooling and convolution share.
#pragma once

#include <backplane/kit/window.hpp>

#include "ops/layout.hpp"

namespace bp_cuda {

/// Refuses an extent so large that a sum of them could overflow in a kernel.
int32_t window_extent(int64_t extent);
/// bp::Window in the form that a kernel takes.
Window narrowed(const bp::Window& window);
inline Window window_of(const bp::Node& node) { return narrowed(bp::Window(node)); }

/// Whether ONNX's [filter, channel, tap] differs from the [filter, tap, channel] that we need.
inline bool needs_reordering(const Shape& weights) {
  return weights[1] > 1 && product(weights, 2) > 1;
}
/// In `prepare`: a copy of the weights in our order. Null if they vary, or are in it already.
Weights upload_taps_first(bp::Call& call, bp::Value weights);

inline int64_t volume(const int32_t (&extent)[3]) {
  return int64_t{extent[0]} * extent[1] * extent[2];
}

}  // namespace bp_cuda
