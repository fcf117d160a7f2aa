/* An extension of the plugin ABI: the application's control over a run, inside a long kernel. C99.
 * plugin.h has the general rules.
 *
 * bp_host.parallel_for obeys a program's thread limit and a run's priority for every plugin. But it
 * always calls every index, because only a kernel knows where it can stop with its work half done.
 * A kernel that polls says so, and a run then ends there when it is cancelled or past its deadline.
 */
#ifndef BACKPLANE_CONTROL_H
#define BACKPLANE_CONTROL_H

#include <backplane/plugin.h>

#define BP_EXTENSION_CONTROL "backplane.control.1"

/* Both are for the thread that a kernel was called on, and for the bodies of its parallel loops. */
typedef struct bp_control_services {
  size_t size;
  /* BP_CANCELLED if the run is to stop: `run` should then return that, and read nothing that it has
   * left unwritten. It may first pause for a run of a higher priority, so hold no lock. It takes a
   * few nanoseconds, and outside `run` it always gives BP_OK. */
  bp_status (*poll)(void);
  /* How many threads a loop would get now. `worker` may still be anything below bp_host.workers. */
  size_t (*threads)(const bp_host* host);
} bp_control_services;

typedef struct bp_control {
  size_t size;
  void* user; /* Yours. */
  /* Called once, before any kernel. `services` lives as long as the host. */
  void (*connect)(void* user, const bp_control_services* services);
} bp_control;

#endif
