// Reading integer codes, and rounding to them.
#pragma once

#include "elements.cuh"
#include "quantize_params.hpp"

namespace bp_cuda {

BP_DEVICE int32_t load_code(Codes from, int64_t i) {
  if (from.bits == 32) return static_cast<const int32_t*>(from.data)[i];
  const int64_t bit = i * from.bits;
  const int32_t raw = from.bits == 16
                          ? static_cast<const uint16_t*>(from.data)[i]
                          : static_cast<const uint8_t*>(from.data)[bit >> 3] >> (bit & 7);
  const int32_t sign = from.is_signed ? 1 << (from.bits - 1) : 0;
  return ((raw & ((1 << from.bits) - 1)) ^ sign) - sign;
}

/// Ties go to even, and NaN to `low`.
BP_DEVICE int32_t to_code(float scaled, float zero, float low, float high) {
  return static_cast<int32_t>(fminf(fmaxf(rintf(scaled) + zero, low), high));
}

}  // namespace bp_cuda
