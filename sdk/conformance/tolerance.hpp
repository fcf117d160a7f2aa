// How close to the reference's a result must be.
#pragma once

#include "cases/family.hpp"

namespace backplane::conformance {

struct Tolerance {
  Accuracy accuracy = Accuracy::exact;
  DType operands = DType::f32;  ///< The op's T, at which intermediate values may be stored.
  size_t terms = 1;             ///< The length of the longest sum.
  size_t nodes = 1;
  size_t quantizers = 1;  ///< QuantizeLinear nodes in a row.
};

/// Says how `actual` is wrong, or is empty if it is close enough. Both are in host memory.
std::string mismatch(const Tensor& actual, const Tensor& expected, const Tolerance& tolerance);

}  // namespace backplane::conformance
