// The proxy's tables for devices, memory, queues and capture. What only makes sense within one
// process is left out: an application's buffers and streams, and the exchange extension.
#pragma once

#include <backplane/plugin.h>

namespace bp::isolate {

/// Its `enumerate` throws a PluginFault instead of failing.
extern const bp_devices kDeviceSlots;
extern const bp_memory kMemorySlots;
extern const bp_queues kQueueSlots;
extern const bp_capture kCaptureSlots;

}  // namespace bp::isolate
