// The families of ops. `declare_*` adds a family's rows to the op table, and `group_*` proposes
// its fused kernels. plugin.cpp lists them.
#pragma once

#include "base/machine.hpp"
#include "base/matcher.hpp"

namespace backplane::cpu {

void declare_attention(bp::Plugin& plugin, const Machine& machine);
void declare_rotary(bp::Plugin& plugin);

void declare_matmul(bp::Plugin& plugin, const Machine& machine);
void declare_linear(bp::Plugin& plugin);
void group_linear(Matcher& matcher);

void declare_norms(bp::Plugin& plugin);

}  // namespace backplane::cpu
