// Turning one head by the angles of its position.
#pragma once

#include <algorithm>
#include <cstddef>

namespace backplane::cpu {

struct Angles {
  const float* cos = nullptr;
  const float* sin = nullptr;
  size_t pairs = 0;          ///< The elements after these are copied.
  bool interleaved = false;  ///< A pair is two neighbours, and not one from each half.
};

/// `y` may be `x`.
inline void rotate(const float* x, size_t size, const Angles& angles, float* y) {
  const auto [cos, sin, pairs, interleaved] = angles;
  const size_t step = interleaved ? 2 : 1;
  const size_t gap = interleaved ? 1 : pairs;
  for (size_t i = 0; i < pairs; ++i) {
    const float real = x[i * step];
    const float imaginary = x[(i * step) + gap];
    y[i * step] = (cos[i] * real) - (sin[i] * imaginary);
    y[(i * step) + gap] = (sin[i] * real) + (cos[i] * imaginary);
  }
  if (x != y) std::copy(x + (2 * pairs), x + size, y + (2 * pairs));
}

}  // namespace backplane::cpu
