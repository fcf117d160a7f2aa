#include "base/interrupt.hpp"

#include <backplane/binding.h>

const bp_interrupt* bp_thread_set_interrupt(const bp_interrupt* interrupt) {
  return bp::set_interrupt(interrupt);
}
