// Conv and ConvTranspose on oneDNN, for `cpu.library=onednn`.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

/// Nothing is fused into these: oneDNN's activations drop NaN, and its SSE4.1 sum after a depthwise
/// layer faults on channels that are not aligned.
void declare_onednn_convolutions(bp::Plugin& plugin, const Machine& machine);

}  // namespace backplane::cpu
