// A child process, started and ended without touching the host's signals.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <optional>
#include <string>

#include "output/descriptor.hpp"

namespace bp::isolate {

/// "crashed with signal 11 (SIGSEGV, Segmentation fault)", "exited with status 3".
std::string describe_end(int wait_status);

class Process {
 public:
  /// It gets `control`, which is then closed here, no input, and a process group of its own, so
  /// that a terminal's signals pass it by. Throws if it cannot start.
  Process(const std::string& program, int control);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Ends it, unless this is a fork of the process that started it.
  ~Process();

  bool has_ended() const;
  /// Returns whether it has ended by then.
  bool await(std::chrono::milliseconds limit) const;
  /// Kills it and what it has started. Returns its wait status, unless the system has kept none.
  /// For one thread at a time.
  std::optional<int> end();

 private:
  bool has_its_pid() const;
  std::optional<int> status_after_reaping() const;

  pid_t pid_;
  Descriptor handle_;  ///< A pidfd, where the system has them.
  uint32_t depth_;
  std::atomic<bool> reaped_ = false;
};

}  // namespace bp::isolate
