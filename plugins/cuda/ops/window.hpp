// The geometry that pooling and convolution share.
#pragma once

#include "ops/layout.hpp"

namespace bp_cuda {

/// Refuses a node with more than three spatial axes.
void check_spatial_rank(bp::Call& call);

/// The window of a node whose shapes are known, with `auto_pad` resolved.
Window window_of(const bp::Node& node, const Dims& kernel);

inline int64_t volume(const int32_t (&extent)[3]) {
  return int64_t{extent[0]} * extent[1] * extent[2];
}

}  // namespace bp_cuda
