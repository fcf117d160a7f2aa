#include "base/event_count.hpp"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <climits>
#include <ctime>

namespace bp {

void EventCount::sleep(uint32_t seen, int64_t most_ns) {
  const timespec limit{0, most_ns};
  syscall(SYS_futex, &word_, FUTEX_WAIT_PRIVATE, seen, most_ns == 0 ? nullptr : &limit);
}

bool EventCount::wake_all() { return syscall(SYS_futex, &word_, FUTEX_WAKE_PRIVATE, INT_MAX) > 0; }

}  // namespace bp
