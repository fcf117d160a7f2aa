// The argument of the norm across neighbouring channels.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// LRN of a tensor seen as [outer, channels, inner]. `alpha` is already divided by `size`.
struct ResponseParams {
  Source in;
  Sink out;
  int64_t count, channels, inner, size;
  float alpha, beta, bias;
};

}  // namespace bp_cuda
