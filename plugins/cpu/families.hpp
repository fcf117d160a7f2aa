// The families of ops. `declare_*` adds a family's rows to the op table, and `group_*` proposes
// its fused kernels. plugin.cpp lists them.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

void declare_attention(bp::Plugin& plugin, const Machine& machine);
void declare_rotary(bp::Plugin& plugin);

void declare_matmul(bp::Plugin& plugin, const Machine& machine);
void declare_linear(bp::Plugin& plugin);
void group_onednn_products(Matcher& matcher);
void group_linear(Matcher& matcher);

void declare_norms(bp::Plugin& plugin);

void declare_elementwise(bp::Plugin& plugin, const Machine& machine);
void group_elementwise(Matcher& matcher);

void declare_rearrangements(bp::Plugin& plugin);
void declare_parts(bp::Plugin& plugin);
void group_quantized_moves(Matcher& matcher);
void declare_gathers(bp::Plugin& plugin);
void declare_scatters(bp::Plugin& plugin);
void declare_roi_align(bp::Plugin& plugin);
void declare_resize(bp::Plugin& plugin);
void declare_grid_sample(bp::Plugin& plugin);

void declare_reductions(bp::Plugin& plugin);
void declare_pools(bp::Plugin& plugin, const Machine& machine);
void group_quantized_pools(Matcher& matcher);
void declare_channel_norms(bp::Plugin& plugin);
void group_channel_norms(Matcher& matcher);

void declare_convolutions(bp::Plugin& plugin, const Machine& machine);
void group_onednn_convolutions(Matcher& matcher);
void group_convolutions(Matcher& matcher);
void declare_stft(bp::Plugin& plugin);

void declare_recurrent(bp::Plugin& plugin);
void group_recurrent(Matcher& matcher);

}  // namespace backplane::cpu
