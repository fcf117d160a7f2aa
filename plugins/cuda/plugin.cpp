// The plugin for NVIDIA GPUs. Loading it touches no driver and no NVIDIA library.
#include "device/devices.hpp"
#include "ops/families.hpp"

namespace bp_cuda {
namespace {

/// Earlier families have first pick of the nodes.
void group(bp::Call& call) {
  Matcher matcher(call);
  for (const auto family : {group_attention, group_matmul, group_convolution, group_integer,
                            group_nbits, group_norm, group_quantize}) {
    for (int32_t node = 0; node < matcher.num_nodes(); ++node) family(matcher, node);
  }
}

void declare(bp::Plugin& plugin) {
  declare_devices(plugin);
  declare_attention(plugin);
  declare_convolution(plugin);
  declare_elementwise(plugin);
  declare_folding(plugin);
  declare_fourier(plugin);
  declare_generators(plugin);
  declare_group_query(plugin);
  declare_indexing(plugin);
  declare_integer(plugin);
  declare_matmul(plugin);
  declare_movement(plugin);
  declare_nbits(plugin);
  declare_norms(plugin);
  declare_pooling(plugin);
  declare_quantize(plugin);
  declare_recurrent(plugin);
  declare_reductions(plugin);
  declare_resize(plugin);
  declare_sampling(plugin);
  declare_scatters(plugin);
  declare_selection(plugin);
  plugin.group(group);
}

}  // namespace
}  // namespace bp_cuda

BACKPLANE_PLUGIN("cuda", "1.0.0", plugin) { bp_cuda::declare(plugin); }
