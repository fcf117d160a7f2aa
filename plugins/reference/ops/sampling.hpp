// Reading an image between its pixels.
#pragma once

#include "reference/elements.hpp"

namespace reference {

struct Weighted {
  Index at;
  double weight;
};
/// A weighted sum of elements.
using Blend = std::vector<Weighted>;

/// The two neighbours of a coordinate.
Blend linear_blend(double at);
/// Extends a blend by an inner axis of `size`. Coordinates outside it count as zeros.
Blend add_axis(const Blend& outer, const Blend& inner, Index size);
double mix(const Blend& blend, const double* elements);

}  // namespace reference
