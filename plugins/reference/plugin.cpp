// The reference plugin: every op and dtype in plain C++, on one device that uses host memory.
#include "reference/kernels.hpp"

namespace bp = backplane::plugin;

namespace {

struct State {
  explicit State(bp::Plugin& plugin) : control(plugin) {}

  bp::Control control;
  reference::Kernels kernels = reference::all_kernels();
};

bp::DTypes every_dtype() {
  bp::DTypes dtypes;
  for (bp_dtype number = BP_F32; number <= BP_F6E3M2; ++number) {
    if (bits(static_cast<bp::DType>(number)) != 0) dtypes.mask |= BP_DTYPE_BIT(number);
  }
  return dtypes;
}

std::vector<bp::DeviceInfo> list_devices() {
  return {{.id = "reference",
           .description = "Plain C++ kernels on the host",
           .dtypes = every_dtype(),
           .priority = -1,
           .traits = BP_DEVICE_HOST_MEMORY | BP_DEVICE_CONCURRENT}};
}

}  // namespace

BACKPLANE_PLUGIN("reference", "1.0", plugin) {
  const bp::DTypes dtypes = every_dtype();
  const State& state = plugin.state<State>(plugin);
  for (const auto& kernel : state.kernels) {
    const auto run = [&state, &kernel](bp::Call& call) {
      reference::Task(call, state.control).run(kernel.compute);
    };
    // No op has more than four type variables, and the core narrows each to what the op allows.
    bp::Op& row = plugin.op(kernel.op, dtypes, run).types(dtypes).types(dtypes).types(dtypes);
    if (kernel.check != nullptr) row.check(kernel.check);
  }
  plugin.devices(
      list_devices, [](const bp_device_info&) { return std::make_unique<bp::Device>(); },
      list_devices()[0]);
}
