// The threads that run a runtime's parallel loops.
#pragma once

#include <atomic>
#include <cstddef>

#include "base/run_control.hpp"

namespace bp {

/// Thread-safe. Its threads start with the first loop that can use them, and again after a fork.
/// Each priority has its own, since those of a paused run are in the middle of its kernel.
class ThreadPool {
 public:
  using Body = void (*)(void* user, size_t index, size_t worker);
  static constexpr size_t kMaxWorkers = 1024;

  /// `workers` includes the caller of a loop, who is worker 0.
  explicit ThreadPool(size_t workers) : demand_(workers), workers_(workers) {}
  ~ThreadPool();

  size_t workers() const { return workers_; }
  Demand& demand() { return demand_; }
  /// As bp_host.parallel_for, on the terms of this thread's Duty. Each of the first indices goes to
  /// the same worker every time, if that one is free, so that loops which split their data alike
  /// find it in the same cache. `body` must not throw.
  void parallel_for(size_t count, Body body, void* user) noexcept;

 private:
  class Team;
  Team* start(size_t level) noexcept;

  Demand demand_;
  size_t workers_;
  std::array<std::atomic<Team*>, kLevels> teams_{};
  CallMutex starting_;
};

}  // namespace bp
