// What the application has asked of a run in progress: its threads, its priority, and when to stop.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include "base/event_count.hpp"
#include "base/fork.hpp"

namespace bp {

/// Priorities, from 0 for the lowest.
constexpr size_t kLevels = 3;
constexpr size_t kNormalLevel = 1;

/// CLOCK_MONOTONIC.
int64_t now_ns();

/// The threads that one runtime's runs in progress may use, by priority. Thread-safe.
class Demand {
 public:
  explicit Demand(size_t workers) : workers_(workers) {}

  /// Whether runs of a higher priority leave fewer than this many workers.
  bool outranks(size_t level, size_t threads) const {
    const size_t above = sum(level + 1, kLevels);
    return above != 0 && above + threads > workers_;
  }
  /// Whether the idle threads of a level would only keep a processor from those of another.
  bool crowds(size_t level) const {
    if (sum(0, level) + sum(level + 1, kLevels) == 0) return false;
    const size_t own = sum(level, level + 1);
    return own == 0 || outranks(level, own);
  }

 private:
  friend class RunControl;
  struct alignas(128) Count {
    std::atomic<size_t> threads = 0;
  };

  size_t sum(size_t begin, size_t end) const {
    size_t total = 0;
    for (size_t level = begin; level < end; ++level) total += counts_[level].threads.load();
    return total;
  }

  std::array<Count, kLevels> counts_;
  const size_t workers_;
  std::atomic<uint32_t> depth_ = fork_depth();  ///< Of the process whose runs are counted.
  LeafMutex renewing_;
  EventCount ended_;
};

/// While it lives, it counts among the runs in progress. The run's threads share it.
class RunControl {
 public:
  struct Terms {
    size_t threads = 0;  ///< 0 for all.
    size_t level = kNormalLevel;
    const int32_t* cancel = nullptr;
    int64_t deadline_ns = 0;  ///< 0 for none.
  };

  RunControl(Demand& demand, const Terms& terms);
  RunControl(const RunControl&) = delete;
  RunControl& operator=(const RunControl&) = delete;
  ~RunControl();

  size_t threads() const { return terms_.threads; }
  size_t level() const { return terms_.level; }
  bool is_over() const { return is_cancelled() || is_late(); }
  /// Throws BP_CANCELLED if it is over.
  void check() const {
    if (is_over()) fail_over();
  }
  bool is_outranked() const { return demand_.outranks(terms_.level, terms_.threads); }
  /// Pauses while it is outranked, but never for long at a time.
  void give_way() const {
    if (is_outranked()) pause();
  }

 private:
  bool is_cancelled() const {
    return terms_.cancel != nullptr && __atomic_load_n(terms_.cancel, __ATOMIC_RELAXED) != 0;
  }
  bool is_late() const { return terms_.deadline_ns != 0 && now_ns() >= terms_.deadline_ns; }
  [[noreturn]] void fail_over() const;
  void pause() const;

  Demand& demand_;
  Terms terms_;
  uint32_t depth_ = fork_depth();
  mutable std::atomic<int64_t> free_until_ = 0;  ///< It does not pause before then.
};

/// The run that a thread works for, if any. A parallel loop passes it on to its workers.
struct Duty {
  const RunControl* run = nullptr;
  bool stops = false;   ///< It is in a kernel's `run`, which may end early.
  bool pauses = false;  ///< And the core holds no lock that another run may need.

  size_t threads(size_t workers) const {
    return run == nullptr ? workers : std::min(workers, run->threads());
  }
  void give_way() const {
    if (pauses) run->give_way();
  }
};

Duty current_duty() noexcept;

/// Sets this thread's duty while it lives.
class OnDuty {
 public:
  explicit OnDuty(const Duty& duty) noexcept;
  OnDuty(const OnDuty&) = delete;
  OnDuty& operator=(const OnDuty&) = delete;
  ~OnDuty() { *place_ = before_; }

 private:
  Duty* place_;
  Duty before_;
};

}  // namespace bp
