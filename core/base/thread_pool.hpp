// The threads that run a runtime's parallel loops.
#pragma once

#include <atomic>
#include <cstddef>

#include "base/fork.hpp"

namespace bp {

/// Thread-safe. Its threads start with the first loop that can use them, and again after a fork.
class ThreadPool {
 public:
  using Body = void (*)(void* user, size_t index, size_t worker);
  static constexpr size_t kMaxWorkers = 1024;

  /// `workers` includes the caller of a loop, who is worker 0.
  explicit ThreadPool(size_t workers) : workers_(workers) {}
  ~ThreadPool();

  size_t workers() const { return workers_; }
  /// As bp_host.parallel_for. Index i goes to worker i when that worker is free, so that loops
  /// which split their data alike find it in the same cache. `body` must not throw.
  void parallel_for(size_t count, Body body, void* user) noexcept;

 private:
  class Team;
  Team* start() noexcept;

  size_t workers_;
  std::atomic<Team*> team_ = nullptr;
  CallMutex starting_;
};

}  // namespace bp
