// The ml plugin: the numeric ops of the domain ai.onnx.ml, on one device that uses host memory.
#include "ml/ops/ops.hpp"

namespace bp = backplane::plugin;

namespace {

/// With a negative priority and host memory, it joins only the models that use its ops.
bp::DeviceInfo host_device() {
  return {.id = "ml",
          .description = "Trees, linear models and SVMs on the host",
          .dtypes = ml::kMovable,
          .priority = -1,
          .traits = BP_DEVICE_HOST_MEMORY | BP_DEVICE_CONCURRENT};
}

}  // namespace

BACKPLANE_PLUGIN("ml", "1.0", plugin) {
  plugin.devices([] { return std::vector{host_device()}; },
                 [](const bp_device_info&) { return std::make_unique<bp::Device>(); },
                 host_device());
  ml::declare_encoders(plugin);
  ml::declare_ensembles(plugin);
  ml::declare_features(plugin);
  ml::declare_linear(plugin);
  ml::declare_svm(plugin);
}
