// Lets the application stop a long call from the thread that made it, as Ctrl-C needs.
#pragma once

struct bp_interrupt;

namespace bp {

/// As bp_thread_set_interrupt.
const bp_interrupt* set_interrupt(const bp_interrupt* interrupt) noexcept;
/// Throws BP_CANCELLED if this thread's check says to stop. It costs a few nanoseconds, but may
/// call the application: hold no LeafMutex and no device.
void poll_interrupt();

}  // namespace bp
