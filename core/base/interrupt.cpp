#include "base/interrupt.hpp"

#include <backplane/binding.h>

#include <ctime>
#include <utility>

#include "base/error.hpp"

namespace bp {
namespace {

/// Soon enough for a person, and rare enough for a check that waits for an interpreter's lock.
constexpr int64_t kIntervalMs = 100;

struct Watch {
  const bp_interrupt* interrupt = nullptr;
  int64_t due_ms = 0;  ///< 0 until the first poll.
};

constinit thread_local Watch watch;

int64_t now_ms() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
}

}  // namespace

const bp_interrupt* set_interrupt(const bp_interrupt* interrupt) noexcept {
  return std::exchange(watch, {interrupt, 0}).interrupt;
}

void poll_interrupt() {
  Watch& own = watch;
  if (own.interrupt == nullptr) return;
  const int64_t now = now_ms();
  if (own.due_ms == 0) own.due_ms = now + kIntervalMs;
  if (now < own.due_ms) return;
  const bool stop = own.interrupt->check(own.interrupt->user) != 0;
  own.due_ms = stop ? now : now_ms() + kIntervalMs;
  if (stop) fail(BP_CANCELLED, "the call was interrupted");
}

}  // namespace bp
