// The codes that DynamicQuantizeLinear chooses for a tensor.
#pragma once

#include <span>

#include "base/machine.hpp"

namespace backplane::cpu {

/// How floats stand for u8 codes.
struct Quantization {
  float scale = 1;
  int32_t zero_point = 0;
};

Quantization choose_quantization(const Machine& machine, std::span<const float> x);

}  // namespace backplane::cpu
