// RaggedAttention: sequences of different lengths that lie end to end, and each attend to itself.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

void declare_ragged_attention(bp::Plugin& plugin);

}  // namespace backplane::cpu
