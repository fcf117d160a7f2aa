// The geometry that pooling and convolution share.
#pragma once

#include <backplane/kit/window.hpp>

#include "ops/layout.hpp"

namespace bp_cuda {

/// bp::Window in the form that a kernel takes.
Window window_of(const bp::Node& node);

inline int64_t volume(const int32_t (&extent)[3]) {
  return int64_t{extent[0]} * extent[1] * extent[2];
}

}  // namespace bp_cuda
