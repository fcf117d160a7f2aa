// An elementwise node as a loop.
#pragma once

#include "elementwise/loops.hpp"

namespace backplane::cpu {

struct Operation {
  Operation(const Matcher& matcher, bp::Node node);

  Loop loop = nullptr;  ///< Null if the node is not elementwise, or has no loop for its dtypes.
  Activation parameters;
  /// The inputs that the loop reads. Sum, Max and Min may have more.
  size_t operands = 1;
  /// Whether the loop takes and gives f32 in place of the node's f16 or bf16.
  bool widens = false;
  /// Whether it is a Clip whose limits are not constant, and so are not in `parameters`.
  bool reads_limits = false;
};

inline bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

}  // namespace backplane::cpu
