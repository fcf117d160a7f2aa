// Pooling of f32 with a wide window, one axis at a time. Its cost does not grow with the window,
// and its sums are kept in f64.
#pragma once

#include "reduce/folds.hpp"

namespace backplane::cpu {

/// Whether the window has too many taps to visit at every place, or to sum in f32.
bool is_wide(const Pooling& pooling);

size_t wide_pool_scratch_bytes(const Machine& machine, const Window& window);

void wide_pool(const Machine& machine, const Pooling& pooling, const float* x, float* y,
               float* scratch);

}  // namespace backplane::cpu
