// Plugins, their devices, the options and the thread pool.
#pragma once

#include <functional>

#include "base/log.hpp"
#include "base/options.hpp"
#include "device/memory.hpp"

namespace bp {

class PluginView;
class ThreadPool;
struct Host;
struct LocalRank;

/// The devices that a `device` option stands for.
struct DeviceChoice {
  /// In order of preference. The host's fallbacks that are present come last.
  std::vector<DevicePtr> devices;
  /// How many of them were asked for. Running on any but the first is rerouting.
  size_t named = 0;
  /// For reports: the devices passed over and why, a missing fallback, a device shared by ranks.
  std::vector<std::string> notes;
};

/// Thread-safe.
class Runtime {
 public:
  /// Loads the plugins, and checks the options.
  explicit Runtime(Options options = {}, LogCallback log = nullptr, void* user = nullptr);
  ~Runtime();

  /// BACKPLANE_OPTIONS, overridden by the application's.
  const Options& options() const;
  void log(bp_log_level level, const std::string& message) const;
  /// Logs only the first time that this runtime sees `key`. The keys it remembers are capped.
  void log_once(bp_log_level level, const std::string& key, const std::string& message);
  /// Drops all later messages: the application's callback may be gone.
  void close_log();
  /// The pool for host memory.
  std::shared_ptr<Memory> host_memory() { return host_memory_; }
  ThreadPool& thread_pool() const;
  const LocalRank& local_rank() const { return *rank_; }
  /// Every plugin file that was found, whether it loaded or not.
  std::span<const std::unique_ptr<PluginView>> plugins() const { return plugins_; }
  /// Throws if no plugin has that name.
  PluginView& plugin(std::string_view name) const;

  /// "acme:1", or "acme" for its device 0. Throws, with the reason, if the view has no such device.
  DevicePtr device(std::string_view name);
  /// Resolves "auto", one name or a list. A single name that cannot start is an error; otherwise
  /// such devices are passed over. Devices are opened only if `open`. `auto` gives the best device
  /// alone, before the fallbacks.
  DeviceChoice choose(std::string_view list, bool open);
  /// A device by name, or for a plugin's name alone, its nominal device when it has no real one.
  /// Nothing if no plugin has that name.
  std::optional<Target> target(std::string_view name);
  bool owns(const Device& device) const;

  /// Calls `trim` on each bp_runtime_trim, for as long as `trim` lives.
  void on_trim(std::weak_ptr<std::function<void()>> trim);
  /// Calls those functions, and then frees idle pooled memory.
  void trim();
  /// Counts a run. Pooled memory that many runs have had no use for is freed.
  void count_run();

 private:
  void each_pool(void (Memory::*visit)() noexcept);
  PluginView* find_plugin(std::string_view name) const;
  void check_options() const;
  void choose_best(DeviceChoice& choice, bool open);
  void add_fallbacks(DeviceChoice& choice, bool open);

  std::unique_ptr<const LocalRank> rank_;
  std::shared_ptr<Host> host_;
  std::shared_ptr<Memory> host_memory_;
  std::vector<std::unique_ptr<PluginView>> plugins_;
  std::atomic<uint64_t> runs_ = 0;
  LeafMutex trims_mutex_;
  std::vector<std::weak_ptr<std::function<void()>>> trims_;
};

using RuntimePtr = std::shared_ptr<Runtime>;

}  // namespace bp
