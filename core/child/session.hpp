// The plugin in the child, and all else that the child's threads share.
#pragma once

#include <mutex>

#include "abi/plugin.hpp"
#include "isolate/graph_form.hpp"

namespace bp::isolate {

/// The host's handle to a device points at this.
struct OpenDevice {
  /// The host sends calls late, so the core's own lock does not keep them apart.
  std::unique_lock<std::recursive_mutex> serialize();

  ListedDevice listed{};
  void* handle = nullptr;
  std::recursive_mutex calls;
};

/// The host's handle to what `prepare` or `specialize` made points at this.
struct State {
  OpenDevice* device = nullptr;
  bp_kernel kernel{};
  void* handle = nullptr;
  // For a prepared kernel.
  Words words;
  std::optional<Nodes> nodes;
};

/// The optional slots that a kernel has.
uint64_t slots_of(const bp_kernel& kernel);
/// Throws a plugin's failure with its own message.
void check(bp_status status);

/// Thread-safe once loaded.
class Session {
 public:
  void load(Reader& request, Message& reply);
  void list(Message& reply);
  void destroy() {
    plugin_.reset();
    host_.reset();
  }
  const Plugin& plugin() const { return *plugin_; }
  Host& host() const { return *host_; }

  /// Reads a listed device. Throws if the plugin no longer has it.
  ListedDevice read_device(Reader& request);
  /// The rows' kernels have the first numbers.
  bp_kernel kernel(uint32_t number);
  uint32_t number_of(const bp_kernel& kernel);

  /// Takes a `map` message.
  void map(Reader& message, int descriptor);
  void unmap(uint64_t id);
  const FindFile& files() const { return find_; }

  std::atomic<int> requests = 0;  ///< For how many the host is waiting.

 private:
  void describe(Plugin::Entry entry, Message& reply);
  char* find_file(uint64_t id);

  std::shared_ptr<Host> host_;
  std::shared_ptr<Plugin> plugin_;
  const FindFile find_ = [this](uint64_t id) { return find_file(id); };
  std::mutex listing_;  ///< Guards the next.
  std::vector<ListedDevice> listed_;
  std::mutex mutex_;  ///< Guards the rest.
  std::vector<bp_kernel> kernels_;
  std::map<std::string, uint32_t> proposed_;  ///< By the kernel's bytes.
  std::map<uint64_t, std::span<char>> files_;
};

}  // namespace bp::isolate
