// The plugin for OpenCL devices. Loading it touches no driver and no vendor's library.
#include <backplane/plugin.hpp>

#include "device/listing.hpp"
#include "ops/families.hpp"

BACKPLANE_PLUGIN("opencl", "1.0.0", plugin) {
  bp_opencl::declare_devices(plugin);
  bp_opencl::declare_elementwise(plugin);
  bp_opencl::declare_movement(plugin);
  bp_opencl::declare_products(plugin);
  bp_opencl::declare_rows(plugin);
  bp_opencl::declare_windows(plugin);
}
