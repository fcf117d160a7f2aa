// One device of the view.
#pragma once

#include <memory>
#include <mutex>

#include "route/target.hpp"

namespace bp {

class Memory;

/// Thread-safe. Keeps its plugin alive, and closes the device when it goes.
class Device {
 public:
  const Target& target() const;
  const std::string& name() const { return target().name; }
  /// The plugin's handle, opening the device the first time. Throws if it cannot start, and in a
  /// forked child if the parent had opened a device with memory of its own.
  void* handle();
  /// Held around each call to the plugin. It locks nothing if the device is concurrent.
  std::unique_lock<std::recursive_mutex> serialize();
  /// Its memory space. Devices with host memory share one.
  std::shared_ptr<Memory> memory();
  /// Null when the plugin lacks the extension.
  const bp_capture* capture() const;
  const bp_ranges* ranges() const;
};

using DevicePtr = std::shared_ptr<Device>;

}  // namespace bp
