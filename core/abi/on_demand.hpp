// Plugins that bring a domain of ops to the host.
#pragma once

#include <backplane/plugin.h>

namespace bp {

/// Whether such a device ends the list of devices for any model that has one of its custom ops.
/// It is no accelerator: it uses host memory, and keeps out of `auto`.
inline bool joins_on_demand(const bp_device_info& info) {
  return info.priority < 0 && (info.traits & BP_DEVICE_HOST_MEMORY) != 0;
}

}  // namespace bp
