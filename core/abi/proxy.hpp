// What the core knows of a plugin that runs in another process, besides the ABI's tables.
#pragma once

#include <backplane/plugin.h>

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace bp {

/// Its devices all have queues, those with host memory too. Thread-safe.
class Proxy {
 public:
  Proxy() = default;
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;
  virtual ~Proxy() = default;

  virtual const bp_plugin& table() const = 0;
  /// As `build_id` gives it for the plugin's own file.
  virtual std::vector<std::string_view> build_id() const = 0;
  /// Empty while the process that opened the device lives, and then how it ended. Such a device
  /// stays lost, and one that is opened afterwards gets a new process.
  virtual std::string loss(void* device) const = 0;
  /// Records an event and waits for it, in one round trip.
  virtual bp_status finish(void* queue) const = 0;
};

/// While it lives, this thread calls `poll` now and then as it waits for a proxy's queue. If that
/// throws an Error, the calls that have not begun are left out, and the wait fails with it.
class PollWhileWaiting {
 public:
  explicit PollWhileWaiting(std::function<void()> poll);
  PollWhileWaiting(const PollWhileWaiting&) = delete;
  PollWhileWaiting& operator=(const PollWhileWaiting&) = delete;
  ~PollWhileWaiting();

  /// Calls the innermost one's, if there is one.
  static void poll();

 private:
  std::function<void()> poll_;
  const PollWhileWaiting* outer_;
};

}  // namespace bp
