/* An extension of the plugin ABI: ordering a device's work with that of the other libraries in the
 * process, when tensors pass between them by DLPack. C99. plugin.h has the general rules.
 *
 * A stream here is a number as DLPack's Python protocol has it for the device's type, and 0 is the
 * application's default stream. It is valid only during the call that it is given to. */
#ifndef BACKPLANE_EXCHANGE_H
#define BACKPLANE_EXCHANGE_H

#include <backplane/plugin.h>

#define BP_EXTENSION_EXCHANGE "backplane.exchange.1"

enum {
  /* Buffers are addresses, so the core refuses one that is not aligned to its elements. */
  BP_EXCHANGE_ADDRESSES = 1
};

/* Needs bp_queues, whose events these are. */
typedef struct bp_exchange {
  size_t size;
  uint32_t flags; /* BP_EXCHANGE_* */
  /* The DLDeviceType of memory that both the host and these devices use; 0 if there is none. */
  int32_t managed_type;
  void* default_stream; /* The `native` for which bp_queues.create gives the default stream. */
  /* Makes the device current on this thread, and names a stream of the plugin's own for a producer
   * to hold back. That stream lives as long as the device. */
  bp_status (*enter)(void* device, intptr_t* stream);
  /* Follows every `enter` that succeeded, on its thread. Other calls may come between the two. */
  void (*leave)(void* device);
  /* Makes an event that passes when all the work on the stream so far is done. */
  bp_status (*record)(void* device, intptr_t stream, void** event);
  /* Makes later work on the stream wait for an event of any device of this plugin. After
   * BP_UNSUPPORTED the core waits on the host. */
  bp_status (*wait)(void* device, intptr_t stream, void* event);
  /* Blocks until the work that the application has queued on the device is done, on any stream. */
  bp_status (*finish)(void* device);
} bp_exchange;

#endif
