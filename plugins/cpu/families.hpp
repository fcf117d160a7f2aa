// The families of ops. `declare_*` adds a family's rows to the op table, and `group_*` proposes
// its fused kernels. plugin.cpp lists them.
#pragma once

#include "base/machine.hpp"
#include "base/matcher.hpp"

namespace backplane::cpu {

void declare_norms(bp::Plugin& plugin);

}  // namespace backplane::cpu
