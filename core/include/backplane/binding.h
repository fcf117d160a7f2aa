/* What a binding for another language needs beyond backplane.h, whose rules hold here too. C99.
 *
 * A stream is a number as DLPack's Python protocol has it for the device's type, and 0 is the
 * application's default stream. */
#ifndef BACKPLANE_BINDING_H
#define BACKPLANE_BINDING_H

#include <backplane/backplane.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Interrupts ---- */

typedef struct bp_interrupt {
  /* Called between the kernels of a long call, on its thread, at most ten times a second. Unless it
   * returns 0, that call gives BP_CANCELLED. It may call the library. */
  int (*check)(void* user);
  void* user;
} bp_interrupt;

/* Sets the check for this thread's calls, or none for NULL, and returns the one before. The struct
 * must live until it is replaced. */
BP_API const bp_interrupt* bp_thread_set_interrupt(const bp_interrupt* interrupt);

/* Whether work has been queued on the tensor, so that bp_tensor_wait may block or fail. No check
 * interrupts that wait; a binding can leave it to another thread. */
BP_API int bp_tensor_was_queued(const bp_tensor* tensor);

/* ---- Plugins ---- */

/* Runtimes that are made from now on also search this folder, after those of BACKPLANE_PLUGIN_PATH.
 * It is for plugins that the language's own package manager installs. */
BP_API bp_status bp_add_plugin_folder(const char* folder);

/* ---- DLPack with streams ---- */

/* Gives up a tensor, or returns NULL to fail. Unless `stream` is NULL, it makes that stream wait
 * for the work that uses the tensor, or else changes it to a stream which that work is on. */
typedef struct DLManagedTensorVersioned* (*bp_dlpack_producer)(void* user, intptr_t* stream);

/* As bp_tensor_from_dlpack, for a tensor on the given DLDevice that may still be in the making.
 * Calls `produce` at most once, with that device current, and owns the result even if it fails. */
BP_API bp_status bp_tensor_import(const bp_runtime* runtime, int32_t device_type, int32_t device_id,
                                  bp_dlpack_producer produce, void* user, bp_tensor** tensor);

enum {
  BP_EXPORT_COPY = 1, /* Shares a new copy on the same device. */
  BP_EXPORT_STREAM =
      2 /* `stream` waits for the tensor, in place of the caller. For -1, none does. */
};

/* As bp_tensor_to_dlpack. `flags` are BP_EXPORT_*. Where a stream cannot wait, the caller does. */
BP_API bp_status bp_tensor_export(const bp_tensor* tensor, uint32_t flags, intptr_t stream,
                                  struct DLManagedTensorVersioned** managed);
/* The DLDevice that an export would have. Does not wait. */
BP_API bp_status bp_tensor_dlpack_device(const bp_tensor* tensor, int32_t* device_type,
                                         int32_t* device_id);

#ifdef __cplusplus
}
#endif

#endif
