// The cpu plugin: its one device, and the list of its families of ops.
#include <unistd.h>

#include "families.hpp"

namespace backplane::cpu {
namespace {

void declare(bp::Plugin& plugin, const Machine& machine) {
  declare_attention(plugin, machine);
  declare_rotary(plugin);
  declare_matmul(plugin, machine);
  declare_linear(plugin);
  declare_norms(plugin);
  declare_elementwise(plugin, machine);
  declare_rearrangements(plugin);
  declare_parts(plugin);
  declare_gathers(plugin);
  declare_scatters(plugin);
  declare_roi_align(plugin);
  declare_resize(plugin);
  declare_grid_sample(plugin);
  declare_reductions(plugin);
  declare_pools(plugin, machine);
  declare_channel_norms(plugin);
  declare_convolutions(plugin, machine);
  declare_stft(plugin);
  declare_recurrent(plugin);
}

/// An earlier pass has the first choice of nodes.
void group(bp::Call& call) {
  Matcher matcher(call);
  if constexpr (kHasOnednn) {
    group_onednn_products(matcher);
    group_onednn_convolutions(matcher);
  }
  group_linear(matcher);
  group_convolutions(matcher);
  group_recurrent(matcher);
  group_quantized_pools(matcher);
  group_quantized_moves(matcher);
  group_channel_norms(matcher);
  group_elementwise(matcher);
}

class HostDevice final : public bp::Device {};

bp::DeviceInfo describe(const Machine& machine) {
  constexpr int32_t kDLPackCpu = 1;
  bp::DeviceInfo info;
  info.id = "cpu";
  info.description = "The host's processor (" + machine.instructions().text() + ")";
  info.dtypes = {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i8,
                 DType::i16, DType::i32, DType::i64, DType::u8,   DType::u16,
                 DType::u32, DType::u64, DType::i4,  DType::u4,   DType::boolean};
  info.priority = 0;
  info.traits = BP_DEVICE_HOST_MEMORY | BP_DEVICE_CONCURRENT;
  info.memory_total = static_cast<uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  info.dlpack_type = kDLPackCpu;
  return info;
}

}  // namespace
}  // namespace backplane::cpu

BACKPLANE_PLUGIN("cpu", BACKPLANE_VERSION, plugin) {
  using namespace backplane::cpu;
  const Machine& machine =
      plugin.state<Machine>(plugin, plugin.option("isa", "auto"), plugin.option("library", "auto"));
  plugin.devices([&machine] { return std::vector{describe(machine)}; },
                 [](const bp_device_info&) { return std::make_unique<HostDevice>(); },
                 describe(machine));
  declare(plugin, machine);
  plugin.group(group);
}
