#include "base/interrupt.hpp"

#include <backplane/binding.h>

#include "api/handles.hpp"

const bp_interrupt* bp_thread_set_interrupt(const bp_interrupt* interrupt) {
  return bp::set_interrupt(interrupt);
}

int bp_tensor_was_queued(const bp_tensor* tensor) {
  return tensor != nullptr && tensor->tensor.buffer->was_queued() ? 1 : 0;
}
