// One row times packed weights, as in decoding. Each weight is used once, so the only aim is to
// read them quickly: small formats are converted in registers, and several panels are read side by
// side, since a core fetches several streams faster than one.
#pragma once

#include "matmul/panels.hpp"

namespace backplane::cpu {

constexpr size_t kMostStreams = 4;

/// Multiplies by 1, 2 or kMostStreams adjacent panels, and stores a whole panel of sums for each.
using MultiplyRow = void (*)(const float* row, const Panels& b, size_t panel, float* sums);

/// Null unless the format is packed and has f32 arithmetic.
MultiplyRow row_kernel(const Machine& machine, Format format, size_t panels);

}  // namespace backplane::cpu
