#include "base/interrupt.hpp"

#include <backplane/binding.h>

#include "api/handles.hpp"
#include "base/run_control.hpp"

const bp_interrupt* bp_thread_set_interrupt(const bp_interrupt* interrupt) {
  return bp::set_interrupt(interrupt);
}

// NOLINTNEXTLINE(readability-non-const-parameter): the built-in writes it.
void bp_cancel_store(int32_t* flag, int32_t value) {
  if (flag != nullptr) __atomic_store_n(flag, value, __ATOMIC_RELAXED);
}

int64_t bp_deadline_after(double seconds) {
  constexpr double kCentury = 3.2e9;
  const double bounded = seconds > 0 ? std::min(seconds, kCentury) : 0;
  return bp::now_ns() + static_cast<int64_t>(bounded * 1e9);
}

int bp_tensor_was_queued(const bp_tensor* tensor) {
  return tensor != nullptr && tensor->tensor.buffer->was_queued() ? 1 : 0;
}
