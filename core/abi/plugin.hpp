// One instance of a plugin, with its tables validated.
#pragma once

#include <backplane/exchange.h>

#include <atomic>
#include <deque>
#include <optional>
#include <stdexcept>

#include "abi/host.hpp"
#include "abi/proxy.hpp"
#include "abi/target.hpp"

namespace bp {

/// Whether a plugin has devices, or why not.
enum class PluginState {
  ready,
  no_devices,
  no_driver,
  missing_library,
  not_a_plugin,
  wrong_abi,
  invalid,   ///< Its tables break the ABI's rules.
  shadowed,  ///< An earlier file has a plugin of the same name.
  crashed,   ///< It is isolated, and its process ended or hung.
  failed,
};

/// As reports spell it: "no driver".
const char* name(PluginState state);

/// Thrown while a plugin is loaded or lists its devices.
struct PluginFault : std::runtime_error {
  PluginFault(PluginState state, const std::string& reason, bool blames_options = false)
      : runtime_error(reason), state(state), blames_options(blames_options) {}

  PluginState state;
  bool blames_options;  ///< The plugin would not start with the values that it was given.
};

/// A device, as its plugin lists it.
struct ListedDevice {
  bp_device_info info;
  const bp_device_info* original;  ///< What bp_devices.open takes.
};

/// Every table is a copy at this core's size. One that the plugin lacks is all zeros.
class Plugin : public std::enable_shared_from_this<Plugin> {
 public:
  using Entry = bp_status (*)(const bp_host*, const bp_plugin**);

  /// Throws a PluginFault.
  Plugin(Entry entry, std::shared_ptr<Host> host);
  Plugin(std::unique_ptr<Proxy> proxy, std::shared_ptr<Host> host);

  const std::string& name() const { return declarations_.plugin; }
  const char* version() const { return table_.version == nullptr ? "" : table_.version; }
  /// In full: "acme.speed".
  const std::vector<std::string>& option_keys() const { return option_keys_; }
  /// The result keeps the plugin alive.
  std::shared_ptr<const Declarations> declarations() const {
    return {shared_from_this(), &declarations_};
  }
  /// Null unless it is isolated.
  const Proxy* proxy() const { return proxy_.get(); }
  /// What it points at is the plugin's own.
  const bp_plugin& table() const { return table_; }
  const bp_devices& devices() const { return devices_; }
  const bp_memory& memory() const { return memory_; }
  const bp_queues& queues() const { return queues_; }
  const bp_capture& capture() const { return capture_; }
  const bp_ranges& ranges() const { return ranges_; }
  const bp_exchange& exchange() const { return exchange_; }
  const std::optional<bp_device_info>& nominal() const { return nominal_; }

  /// Asks the plugin the first time, and throws a PluginFault if it has no device. Not thread-safe.
  std::vector<ListedDevice> enumerate();
  /// The instance will never be destroyed, because one of its devices could not be closed.
  void abandon() { instance_.abandoned = true; }

 private:
  /// Destroys the instance, also when the constructor throws.
  struct Instance {
    ~Instance();
    const bp_plugin* table = nullptr;
    std::atomic<bool> abandoned = false;
  };
  /// What bp_devices.enumerate answered.
  struct Listing {
    bp_status status = BP_OK;
    const bp_device_info* const* devices = nullptr;
    size_t count = 0;
    std::string reason;
  };

  void read(const bp_plugin* made);
  void read_options();
  void read_ops();
  void read_tables();
  void read_extensions();
  bp_device_info read_device(const bp_device_info* device, const std::string& place) const;

  std::shared_ptr<Host> host_;
  std::unique_ptr<Proxy> proxy_;
  bp_host services_;
  bp_plugin table_{};
  Instance instance_;
  Declarations declarations_;
  std::deque<bp_kernel> kernels_;
  std::vector<std::string> option_keys_;
  bp_devices devices_{};
  bp_memory memory_{};
  bp_queues queues_{};
  bp_capture capture_{};
  bp_ranges ranges_{};
  bp_exchange exchange_{};
  std::optional<bp_device_info> nominal_;
  std::optional<Listing> listing_;
};

}  // namespace bp
