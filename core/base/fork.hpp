// Locks that still work in the child of a process that forked while other threads held them.
#pragma once

#include <cstdint>
#include <mutex>

namespace bp {

/// How many forks lie between the first process and this one.
uint32_t fork_depth() noexcept;

/// Enrols one of the two mutexes below with the fork handlers, for as long as it lives.
class ForkEntry {
 public:
  ForkEntry(std::mutex* held, std::recursive_mutex* renewed);
  ForkEntry(const ForkEntry&) = delete;
  ForkEntry& operator=(const ForkEntry&) = delete;
  ~ForkEntry();

 private:
  static void before_fork();
  static void after_fork_in_parent();
  static void after_fork_in_child();

  std::mutex* held_;
  std::recursive_mutex* renewed_;
  ForkEntry* previous_ = nullptr;
  ForkEntry* next_ = nullptr;
};

/// For short sections. A fork waits for it, so the child finds the data whole. While holding it,
/// do not call a plugin or the application, and do not lock, make or destroy another of its kind.
class LeafMutex : public std::mutex {
  ForkEntry entry_{this, nullptr};
};

/// For sections that call a plugin or the application. A forked child finds it unlocked, so what
/// it guards must make sense at every step.
class CallMutex : public std::recursive_mutex {
  ForkEntry entry_{nullptr, this};
};

}  // namespace bp
