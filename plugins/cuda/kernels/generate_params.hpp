// The arguments of the kernels that make each element from its position.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// The output is [outer, depth, inner]. `values` has the elements for off and for on.
struct OneHotParams {
  Source indices;
  const void* values;
  void* to;
  int64_t count, depth, inner;
  int width;
};

struct EyeParams {
  Sink out;
  int64_t count, columns, diagonal;
};

enum class Distribution : int32_t { uniform, normal, bernoulli };

/// `a` and `b` are the low and high ends, or the mean and the deviation. `chances` is Bernoulli's.
struct RandomParams {
  Source chances;
  Sink out;
  int64_t count;
  uint64_t seed;
  float a, b;
  Distribution distribution;
};

}  // namespace bp_cuda
