// Shared copies of the host memory that one queue's work uses, and the child cannot map: mainly the
// application's inputs and outputs.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "abi/host.hpp"
#include "base/shared_memory.hpp"

namespace bp::isolate {

/// `deliver` is for any thread, and the rest for the queue's.
class Staging {
 public:
  struct Range {
    char* start = nullptr;
    size_t size = 0;  ///< Never 0.
    bool read = false;
    bool written = false;
  };

  explicit Staging(const Host& host) : host_(host) {}

  /// Whether the range meets a copy that cannot stand for it. The queue must then finish first.
  bool conflicts(const Range& range) const;
  /// The range's copy, which is made unless the work since the last `seal` has one.
  SharedPlace place(const Range& range);
  /// Ends a stretch of work, and returns its number.
  uint64_t seal();
  /// That stretch and those before it are over. If they succeeded, copies back what they wrote.
  void deliver(uint64_t stretch, bool succeeded) noexcept;
  /// The same for all the work so far.
  void deliver_all(bool succeeded) noexcept;

 private:
  struct Copy {
    Range range;
    std::shared_ptr<void> block;
  };
  /// By their ends. They do not overlap.
  using Copies = std::map<const char*, Copy>;

  static void copy_back(const Copies& copies);

  const Host& host_;
  Copies open_;
  std::mutex mutex_;  ///< Guards the rest.
  std::deque<Copies> sealed_;
  uint64_t delivered_ = 0;
};

}  // namespace bp::isolate
