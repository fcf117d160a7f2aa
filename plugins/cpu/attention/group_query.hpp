// GroupQueryAttention: causal attention over a cache whose lengths are read when it runs.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

void declare_group_query(bp::Plugin& plugin);

}  // namespace backplane::cpu
