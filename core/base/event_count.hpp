// Sleeping until a condition may have changed.
#pragma once

#include <atomic>
#include <cstdint>

namespace bp {

/// Waking costs one load if no thread sleeps. The condition must be written and read with
/// sequentially consistent operations.
class EventCount {
 public:
  /// `most_ns` is under a second, or 0 for no limit.
  template <class Condition>
  void sleep_unless(const Condition& condition, int64_t most_ns = 0) {
    const uint32_t seen = word_.fetch_or(1) | 1U;
    if (!condition()) sleep(seen, most_ns);
  }
  /// Returns whether it woke any.
  bool wake() {
    uint32_t seen = word_.load();
    return seen % 2 == 1 && word_.compare_exchange_strong(seen, seen + 1) && wake_all();
  }

 private:
  void sleep(uint32_t seen, int64_t most_ns);
  bool wake_all();

  std::atomic<uint32_t> word_ = 0;  ///< Odd while a thread may be asleep.
};

}  // namespace bp
