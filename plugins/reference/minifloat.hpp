// The bit patterns of the floating-point formats that are narrower than f32.
#pragma once

#include "reference/task.hpp"

namespace reference {

/// A format with a sign, an exponent and a mantissa.
struct Minifloat {
  enum class Specials {
    ieee,            ///< The codes after the largest are infinity, then NaNs.
    nan_on_top,      ///< The code after the largest is NaN.
    nan_for_minus0,  ///< The code of -0 is NaN.
    none,
  };

  unsigned mantissa_bits;
  uint64_t bias;
  uint32_t sign;     ///< The sign bit.
  uint32_t largest;  ///< The code of the largest finite value.
  Specials specials;

  /// Null unless the dtype is such a format.
  static const Minifloat* of(DType dtype);

  double decode(uint32_t code) const;
  /// Rounds to nearest, ties to even. What is too large becomes infinity, or else NaN, or else the
  /// largest value.
  uint32_t encode(double value) const;
};

/// f8e8m0 holds the powers of two from 2^-127 to 2^127, and NaN.
double decode_exponent(uint32_t code);
/// Rounds away from zero. What is out of range becomes NaN.
uint32_t encode_exponent(double value);

}  // namespace reference
