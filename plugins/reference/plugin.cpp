// The reference plugin: every op and dtype in plain C++, on one device that uses host memory.
#include "reference/kernels.hpp"

namespace bp = backplane::plugin;

namespace {

std::vector<bp::DeviceInfo> list_devices() {
  return {{.id = "reference",
           .description = "Plain C++ kernels on the host",
           .dtypes = reference::every_dtype(),
           .priority = -1,
           .traits = BP_DEVICE_HOST_MEMORY | BP_DEVICE_CONCURRENT}};
}

void run(const reference::Kernel& kernel, const bp::Call& call) {
  const auto shape_output = [&call](bp::Value output, const reference::Shape& shape) {
    call.set_output(output, output.dtype(), shape);
  };
  reference::Task(call, call.host(), shape_output).run(kernel.compute);
}

}  // namespace

BACKPLANE_PLUGIN("reference", "1.0", plugin) {
  const bp::DTypes dtypes = reference::every_dtype();
  for (const auto& kernel : plugin.state<reference::Kernels>(reference::all_kernels())) {
    bp::Op& row = plugin.op(kernel.op, dtypes, [&kernel](bp::Call& call) { run(kernel, call); });
    reference::complete_row(row, kernel, dtypes);
  }
  plugin.devices(
      list_devices, [](const bp_device_info&) { return std::make_unique<bp::Device>(); },
      list_devices()[0]);
}
