// Cases of an op on codes: DequantizeLinear makes its operands, and QuantizeLinear takes its
// result. Their inputs and outputs are codes, so a device needs no float op to pass them.
#pragma once

#include "catalogue.hpp"

namespace backplane::conformance {

/// The cases of one op, which may have none. The first is the plainest.
std::vector<Case> quantized_cases(const QuantizedOp& use);

/// Cases of several such ops in a row, for those of `uses` that are needed.
std::vector<Case> quantized_chains(const std::vector<QuantizedOp>& uses);

/// Each op that has cases, at the usual pairs of 8-bit dtypes.
std::vector<QuantizedOp> usual_quantized_ops();

/// What the declarations promise: quantised rows, and f32 ops of a device that can also dequantise
/// and quantise.
std::vector<QuantizedOp> declared_quantized_ops(const Declarations& declarations);

}  // namespace backplane::conformance
