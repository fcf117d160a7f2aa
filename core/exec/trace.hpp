// The timings of one run.
#pragma once

#include <memory>

#include "base/run_control.hpp"
#include "exec/work.hpp"

namespace bp {

/// Each reading of the clock ends one stretch of the run and starts the next, so that they add up
/// to the whole. A tiny kernel takes little longer than a reading, so nothing else is done for it.
class Trace {
 public:
  /// What an action of a schedule remembers from one call to the next.
  struct Mark {
    std::shared_ptr<const Work> work;
    uint64_t run = 0;  ///< The one that `total` is an index for.
    size_t total = 0;
  };
  struct Total {
    std::shared_ptr<const Work> work;  ///< Null for the core's own.
    size_t calls = 0;
    int64_t ns = 0;
  };

  /// Forgets the run before.
  void start();
  /// The time since the last reading was the core's own.
  void end_core() { add(0, now_ns()); }
  /// It was that of the work which `describe` gives. That is called only the first time, unless the
  /// work `varies`, and its own time counts for nothing.
  template <class Describe>
  void end_work(Mark& mark, bool varies, const Describe& describe) {
    const int64_t end = now_ns();
    const bool describes = varies || !mark.work;
    if (describes) renew(mark, describe());
    if (mark.run != run_) enrol(mark);
    add(mark.total, end);
    if (describes) last_ = now_ns();
  }

  const std::vector<Total>& totals() const { return totals_; }
  /// In Chrome's trace event format, with a track for each device.
  std::string json() const;

 private:
  struct Span {
    size_t total;
    int64_t start;
    int64_t length;
  };

  static void renew(Mark& mark, Work work);
  void enrol(Mark& mark);
  void add(size_t total, int64_t end);

  uint64_t run_ = 0;
  int64_t origin_ = 0;
  int64_t last_ = 0;
  std::vector<Total> totals_;
  std::vector<Span> spans_;
  size_t dropped_ = 0;
};

}  // namespace bp
