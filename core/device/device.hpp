// One device of the view.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "abi/target.hpp"
#include "base/fork.hpp"

namespace bp {

class Memory;
class Plugin;
class Queue;
struct Address;
struct ListedDevice;

/// Thread-safe. Keeps its plugin alive, and closes the device when it goes.
class Device : public std::enable_shared_from_this<Device> {
 public:
  Device(std::shared_ptr<Plugin> plugin, const ListedDevice& listed, size_t number,
         std::shared_ptr<Memory> host_memory);
  ~Device();

  const Target& target() const { return target_; }
  const std::string& name() const { return target().name; }
  const Plugin& plugin() const { return *plugin_; }
  /// The plugin's handle, opening the device the first time. Throws if it cannot start, and in a
  /// forked child if the parent had opened a device with memory of its own.
  void* handle();
  /// Whether this is such a child. What the parent made on the device is then left alone.
  bool lost_to_fork() const noexcept;
  /// Empty, unless its plugin is isolated and the process that opened it has ended: then how.
  std::string loss() const;
  bool isolated() const;
  /// Held around each call to the plugin. It locks nothing if the device is concurrent.
  std::unique_lock<std::recursive_mutex> serialize();
  /// Its memory space. Devices with host memory share one.
  std::shared_ptr<Memory> memory();
  /// Host memory that copies fast to and from it; null if the plugin has no such slot.
  std::shared_ptr<Memory> pinned_memory();
  /// As Queue::copy, on a queue that the device keeps for this. Returns when it is done.
  void copy_now(const Address& to, const Address& from, size_t bytes);
  /// Null when the plugin lacks the extension.
  const bp_capture* capture() const;
  const bp_ranges* ranges() const;

 private:
  void open();

  std::shared_ptr<Plugin> plugin_;
  const bp_device_info* listed_;
  Target target_;
  CallMutex calls_;
  std::atomic<bool> open_ = false;
  void* handle_ = nullptr;
  uint32_t opened_at_depth_ = 0;
  std::shared_ptr<Memory> host_memory_;
  std::unique_ptr<Memory> own_memory_;
  std::unique_ptr<Memory> pinned_memory_;
  CallMutex copying_;
  std::unique_ptr<Queue> copy_queue_;
};

using DevicePtr = std::shared_ptr<Device>;

}  // namespace bp
