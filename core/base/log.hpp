// Where a runtime's messages go.
#pragma once

#include <backplane/plugin.h>

#include <memory>
#include <string_view>

#include "base/options.hpp"

namespace bp {

using LogCallback = void (*)(void* user, bp_log_level level, const char* message);

/// Thread-safe. Messages go to the callback, or without one to stderr if the option "log" asks.
class Log {
 public:
  Log(const Options& options, LogCallback callback, void* user);
  ~Log();

  void write(bp_log_level level, std::string_view message) const noexcept;
  /// Writes only the first time that it sees `key`, and only for so many keys.
  void write_once(bp_log_level level, const std::string& key, std::string_view message);
  /// Waits for a message in progress, and drops all later ones.
  void close() noexcept;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace bp
