// Linear quantisation, for the ops that take or give quantised tensors.
#pragma once

#include "reference/elements.hpp"

namespace reference {

/// Rounds to the nearest integer, ties to even, adds the zero point and saturates.
class Quantizer {
 public:
  explicit Quantizer(DType dtype);
  double operator()(double scaled, double zero_point) const;

 private:
  double low_;
  double high_;
};

}  // namespace reference
