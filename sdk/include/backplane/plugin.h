/* The Backplane plugin ABI, version 1. C99, one exported function, nothing to link.
 *
 * Growth. Every struct starts with its own size, is listed by pointer, and only grows at the end.
 * Set `size` to sizeof the struct and zero whatever you do not use: the core reads missing fields
 * as zero. Before reading a field newer than version 1.0, compare it with `size`.
 *
 * Errors. A call that can fail returns a bp_status, made with bp_host.fail so that it carries a
 * message. No exception may leave a plugin.
 *
 * Lifetimes. What the core passes to a call lives until that call returns. What a plugin puts in
 * bp_plugin lives until `destroy`. Plugins are never unloaded. */
#ifndef BACKPLANE_PLUGIN_H
#define BACKPLANE_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BP_ABI_MAJOR 1 /* Must equal the core's. */
#define BP_ABI_MINOR 1 /* May differ from the core's, either way. */
#define BP_OPSET 29    /* The ONNX opset whose forms of the ops this header promises. */

/* Shared with backplane.h, so that each header stands alone. */
#ifndef BP_BASIC_TYPES
#define BP_BASIC_TYPES
/* The outcome of a call. */
typedef int32_t bp_status;
enum {
  BP_OK = 0,
  BP_INVALID = 1,       /* The caller's arguments, model or data are wrong. */
  BP_UNSUPPORTED = 2,   /* Valid, but not something that this code does. */
  BP_OUT_OF_MEMORY = 3, /* On the host or on a device. */
  BP_UNAVAILABLE = 4,   /* A file, plugin, driver or device is missing or cannot start. */
  BP_CANCELLED = 5,     /* The caller's cancel flag was set. */
  BP_FAILED = 6         /* Anything else. */
};
/* An element type, with ONNX's numbers and packing. Ignore numbers that you do not know. */
typedef int32_t bp_dtype;
enum {
  BP_F32 = 1,
  BP_U8 = 2,
  BP_I8 = 3,
  BP_U16 = 4,
  BP_I16 = 5,
  BP_I32 = 6,
  BP_I64 = 7,
  BP_BOOL = 9,
  BP_F16 = 10,
  BP_F64 = 11,
  BP_U32 = 12,
  BP_U64 = 13,
  BP_BF16 = 16,
  BP_F8E4M3FN = 17,
  BP_F8E4M3FNUZ = 18,
  BP_F8E5M2 = 19,
  BP_F8E5M2FNUZ = 20,
  BP_U4 = 21,
  BP_I4 = 22,
  BP_F4E2M1 = 23,
  BP_F8E8M0 = 24,
  BP_U2 = 25,
  BP_I2 = 26,
  BP_F6E2M3 = 27,
  BP_F6E3M2 = 28
};
/* How much a log message matters. */
typedef int32_t bp_log_level;
enum { BP_LOG_DEBUG = 0, BP_LOG_INFO = 1, BP_LOG_WARNING = 2, BP_LOG_ERROR = 3 };
#endif

/* A set of dtypes: BP_DTYPE_BIT(BP_F32) | BP_DTYPE_BIT(BP_F16). */
typedef uint64_t bp_dtypes;
#define BP_DTYPE_BIT(dtype) (UINT64_C(1) << (dtype))

/* ---- Graphs: what the core shows a kernel ---- */

enum {
  /* The same in every run. `constant_id` is set, and bp_host.constant reads it. */
  BP_VALUE_CONSTANT = 1,
  /* `buffer` is a host pointer whatever the device: an input such as Slice's `starts`. Read it
   * before the call returns, not from queued work. */
  BP_VALUE_HOST = 2,
  /* Used outside this graph. Only such results get a buffer, and all of them must be written. */
  BP_VALUE_OUTPUT = 4
};

/* A tensor. More of it is known at each stage: the dtype always, the shape from `specialize` on,
 * the buffer in `run`. An output whose shape depends on data has neither until bp_host.output. */
typedef struct bp_value {
  size_t size;
  bp_dtype dtype;
  uint32_t flags;       /* BP_VALUE_* */
  int32_t rank;         /* -1 while unknown. */
  const int64_t* shape; /* -1 for a dimension that is still unknown. */
  /* In elements. NULL, meaning dense row-major, but in the `run` of a BP_REUSE_APPEND pair. */
  const int64_t* strides;
  /* From bp_memory.alloc, or a host pointer in host memory. Inputs that decide an output's shape
   * have theirs in `specialize` too. Aligned to the element size only. NULL once packed. */
  void* buffer;
  size_t offset;        /* In bytes, from `buffer` to the first element. */
  uint64_t constant_id; /* Equal ids in one process mean equal bytes. 0 if not constant. */
} bp_value;

enum { BP_ATTR_INTS = 1, BP_ATTR_FLOATS = 2, BP_ATTR_STRINGS = 3, BP_ATTR_TENSOR = 4 };

/* A single number or string is a list of one. ONNX's constant defaults are filled in. */
typedef struct bp_attribute {
  size_t size;
  const char* name;
  int32_t kind; /* BP_ATTR_*: which of the pointers below is set. */
  size_t count;
  const int64_t* ints;
  const float* floats;
  const char* const* strings;
  const bp_value* tensor; /* In host memory. */
} bp_attribute;

enum {
  /* The op's entry has BP_OP_CHANNELS_LAST, and this node has that layout. */
  BP_NODE_CHANNELS_LAST = 1,
  /* A Cast or DequantizeLinear of a weight. Any number of groups may take it, to keep the weight
   * small. For the others the core computes it once. */
  BP_NODE_FOLDABLE = 2,
  /* The caller allows the f32 factors of this node's products to be rounded to TF32. */
  BP_NODE_TF32 = 4
};

/* One ONNX op, in the form that BP_OPSET gives it whatever the file's opset was. */
typedef struct bp_node {
  size_t size;
  const char* name;
  const char* domain; /* "" for ONNX's own. */
  const char* op;
  uint32_t flags; /* BP_NODE_* */
  size_t num_inputs;
  const int32_t* inputs; /* Indices into bp_graph.values; -1 for an optional one left out. */
  size_t num_outputs;
  const int32_t* outputs; /* Likewise. */
  size_t num_attributes;
  const bp_attribute* const* attributes;
} bp_node;

/* The nodes of one kernel, each after the nodes that it reads. Indices are the same at every
 * stage of that kernel. */
typedef struct bp_graph {
  size_t size;
  size_t num_nodes;
  const bp_node* const* nodes;
  size_t num_values;
  const bp_value* const* values;
} bp_graph;

/* ---- Devices ---- */

enum {
  BP_DEVICE_HOST_MEMORY = 1, /* Its buffers are host pointers, so the core never copies to it. */
  BP_DEVICE_CONCURRENT = 2   /* Calls may overlap. Without this the core serialises them. */
};

/* One device, described without opening it. */
typedef struct bp_device_info {
  size_t size;
  const char* id;          /* The same in every process on the machine, such as a UUID. */
  const char* description; /* For people. May be NULL. */
  /* `auto` tries higher ones first. The cpu plugin has 0, and `auto` ignores negative ones. */
  int32_t priority;
  uint32_t traits; /* BP_DEVICE_* */
  bp_dtypes dtypes;
  uint64_t memory_total; /* In bytes; 0 if unknown. */
  int32_t dlpack_type;   /* A DLDeviceType; 0 if it has none. */
  int32_t ordinal;       /* The driver's number for it in this process. */
} bp_device_info;

/* ---- Kernels ---- */

/* One call to a kernel. Fields that do not exist yet at that stage are NULL. */
typedef struct bp_call {
  size_t size;
  const bp_graph* graph;
  const bp_device_info* device_info;
  void* instance;    /* bp_plugin.instance */
  const void* data;  /* bp_kernel.data */
  void* device;      /* From bp_devices.open, from `prepare` on. */
  void* prepared;    /* What `prepare` made. Read-only from then on: threads share it. */
  void* specialized; /* What `specialize` made for these shapes. Read-only too. */
  void* queue;       /* In `run`, the queue to put the work on. */
  /* In `run`, a buffer of this device with the size that `specialize` asked for. */
  void* scratch;
  size_t scratch_offset; /* In bytes; a multiple of 256. */
  void* core;            /* Belongs to the core. */
} bp_call;

/* Computes one node or one group. Only `run` is required.
 * BP_UNSUPPORTED from `check`, `prepare` or `specialize`, and BP_OUT_OF_MEMORY from the last two,
 * move the work to the next device. A failure of `run` fails that run. */
typedef struct bp_kernel {
  size_t size;
  /* Computes the outputs, or queues that work. Not called when every output is empty. */
  bp_status (*run)(const bp_call* call);
  /* Narrows the op table, giving the reason. Runs while planning: it must not touch a device. */
  bp_status (*check)(const bp_call* call);
  /* Runs once for each program. Reads and packs constants. */
  bp_status (*prepare)(const bp_call* call, void** prepared);
  /* Runs once for each set of shapes; the core caches the result. */
  bp_status (*specialize)(const bp_call* call, void** specialized, size_t* scratch_bytes);
  /* Frees a non-NULL result of `prepare` or `specialize`, once no queued work uses it. */
  void (*release)(void* device, void* state);
  const void* data; /* Yours. */
} bp_kernel;

enum {
  /* Input 0 and output 0 have their channels last (NHWC). All else is as in ONNX. The core
   * inserts the transposes, and cancels them between such nodes. */
  BP_OP_CHANNELS_LAST = 1,
  /* Since 1.1. The row is for the op on codes alone: DequantizeLinear makes its activations and its
   * weights, and QuantizeLinear takes its result. The kernel gets all those nodes. The first set of
   * dtypes is for the activations' codes, and a second for the weights' (default: i8 and u8). */
  BP_OP_QUANTIZED = 2,
  /* With BP_OP_QUANTIZED: a Relu, or a Clip with constant bounds, may precede the QuantizeLinear.
   */
  BP_OP_THEN_CLIP = 4
};

/* A row of the op table. An op may have several; the first that fits is used. */
typedef struct bp_op {
  size_t size;
  const char* domain; /* NULL or "" for any op of the op reference; else it is a custom op. */
  const char* name;
  int32_t version; /* BP_OPSET. Not read for a custom op. */
  uint32_t flags;  /* BP_OP_* */
  /* The dtypes of each type variable (T, U, V...), in the order of the op reference. A variable
   * left off takes i64 if it is an index type, and otherwise the dtype that T has. For a custom op,
   * the one set covers every input and output. */
  size_t num_dtypes;
  const bp_dtypes* dtypes;
  /* Bit i: input i is read on the host. Inputs that decide an output's shape always are. */
  uint64_t host_inputs;
  /* Bit i: output 0 may be given the memory of input i, when both have one shape and width. */
  uint64_t overwritable_inputs;
  const bp_kernel* kernel;
  /* For a custom op: calls bp_host.output for each output, with -1 for what is not known yet.
   * Without it, every output has the dtype and shape of input 0. */
  bp_status (*infer)(const bp_call* call);
} bp_op;

/* ---- Optional tables. A table that is present needs every slot not marked optional. An optional
 * slot that returns BP_UNSUPPORTED counts as absent. ---- */

/* A status for `enumerate` alone: a library that the plugin loads is absent or too old. */
enum { BP_MISSING_LIBRARY = 64 };

/* Absent: the plugin has one device, which uses host memory. */
typedef struct bp_devices {
  size_t size;
  /* Lists what the driver shows this process, opening nothing. With no device, fail with
   * BP_MISSING_LIBRARY, BP_UNAVAILABLE (no driver) or BP_UNSUPPORTED (no device) and say why.
   * Called again only after memory ran out. */
  bp_status (*enumerate)(void* instance, const bp_device_info* const** devices, size_t* count);
  /* `info` is one of the pointers from `enumerate`. */
  bp_status (*open)(void* instance, const bp_device_info* info, void** device);
  void (*close)(void* device);
  /* Optional: a typical device, to plan for where there is none. If its priority is negative,
   * `auto` does not call `enumerate`. */
  const bp_device_info* nominal;
} bp_devices;

/* One end of a copy. */
typedef struct bp_address {
  size_t size;
  void* device; /* Of this plugin; NULL when `buffer` is a host pointer. */
  void* buffer;
  size_t offset; /* In bytes. */
} bp_address;

/* Absent: every device uses host memory. The core pools what it allocates. */
typedef struct bp_memory {
  size_t size;
  bp_status (*alloc)(void* device, size_t bytes, void** buffer);
  void (*free)(void* device, void* buffer); /* No queued work uses the buffer any more. */
  /* Queues a copy. `device` owns `queue`, and is the destination unless that is the host. Host
   * memory stays valid and untouched until an event recorded afterwards has passed. */
  bp_status (*copy)(void* device, void* queue, const bp_address* to, const bp_address* from,
                    size_t bytes);
  /* Optional: the bytes that are free on the device. */
  bp_status (*available)(void* device, uint64_t* bytes);
  /* Optional, as a pair: host memory that copies faster. */
  bp_status (*alloc_pinned)(void* device, size_t bytes, void** pointer);
  void (*free_pinned)(void* device, void* pointer);
  /* Optional: checks that an application's buffer is on this device, so that it can be used as
   * it is. Without this slot, such buffers are refused. */
  bp_status (*adopt)(void* device, void* buffer, size_t bytes);
} bp_memory;

/* Absent: every call has finished when it returns, and queues are NULL. */
typedef struct bp_queues {
  size_t size;
  /* Makes an in-order queue, around the application's stream if `native` is not NULL. */
  bp_status (*create)(void* device, void* native, void** queue);
  void (*destroy)(void* device, void* queue); /* The queue is idle. */
  /* Makes an event that passes when all the work queued so far is done, and starts that work. */
  bp_status (*record)(void* device, void* queue, void** event);
  /* Makes later work on `queue` wait for an event of any device of this plugin. With a NULL queue,
   * blocks the caller and reports a failure of the work; such calls are never serialised. */
  bp_status (*wait)(void* device, void* queue, void* event);
  void (*release)(void* device, void* event); /* Queues may still be waiting for it. */
} bp_queues;

/* Extension: records a stretch of `run` calls once, and replays it with the same buffers. */
#define BP_EXTENSION_CAPTURE "backplane.capture.1"
typedef struct bp_capture {
  size_t size;
  bp_status (*begin)(void* device, void* queue); /* Work is now recorded instead of done. */
  /* Follows every `begin` that succeeded, on its thread. After a failure the core runs plainly. */
  bp_status (*end)(void* device, void* queue, void** recording);
  bp_status (*replay)(void* device, void* queue, void* recording);
  void (*release)(void* device, void* recording);
} bp_capture;

/* Extension: names each `run` for the vendor's profiler. */
#define BP_EXTENSION_RANGES "backplane.ranges.1"
typedef struct bp_ranges {
  size_t size;
  void (*push)(void* device, const char* name);
  void (*pop)(void* device);
} bp_ranges;

/* ---- What the core offers ---- */

enum {
  /* The output may be given the input's memory, when both have one shape and width. */
  BP_REUSE_OVERWRITE = 1,
  /* The output is the input with more along one axis (a KV cache). When both have the same buffer
   * and offset, the old part is in place. Either may come with strides. */
  BP_REUSE_APPEND = 2
};

/* What a cached blob depends on, besides its name, the plugin's name and version, and the device's
 * description. The core makes the key. */
enum {
  /* The call's nodes, constants and known shapes, and the plugin's options. */
  BP_CACHE_KERNEL = 0,
  BP_CACHE_DEVICE = 1 /* Nothing more: for what all kernels share. */
};

/* One for each instance, alive until `destroy` returns. Any thread may call it. */
typedef struct bp_host bp_host;
struct bp_host {
  size_t size;
  uint32_t abi_major;
  uint32_t abi_minor;
  /* Keeps the message for this thread and returns `status`: `return host->fail(host, ...)`.
   * An empty message keeps the last one, which passes on the failure of another service. */
  bp_status (*fail)(const bp_host* host, bp_status status, const char* message);
  void (*log)(const bp_host* host, bp_log_level level, const char* message);
  /* The value of a runtime option by its full key ("acme.speed"), or NULL. */
  const char* (*option)(const bp_host* host, const char* key);
  /* The number of workers in the pool, the caller included. */
  size_t (*workers)(const bp_host* host);
  /* Calls `body` for each index below `count`, and returns when all have. No two overlapping calls
   * of one loop have the same `worker`. A nested loop runs inline, as worker 0. */
  void (*parallel_for)(const bp_host* host, size_t count,
                       void (*body)(void* user, size_t index, size_t worker), void* user);
  /* A constant's bytes on the host, aligned to the element size, until this call returns. `check`
   * and `group` get BP_UNSUPPORTED for those of over 64 elements or not yet computed. */
  bp_status (*constant)(const bp_call* call, int32_t value, const void** bytes);
  /* In `prepare`: this kernel keeps its own copy of the constant, and needs no buffer for it. */
  void (*packed)(const bp_call* call, int32_t value);
  /* In `prepare`: allows an output to share an input's memory. `how` is a BP_REUSE_*. */
  void (*reuse)(const bp_call* call, int32_t output, int32_t input, int32_t how);
  /* In `run`: gives its shape, and so a buffer, to an output whose shape depends on data.
   * In `infer`: states an output's dtype and shape. */
  bp_status (*output)(const bp_call* call, int32_t value, bp_dtype dtype, int32_t rank,
                      const int64_t* shape);
  /* In `group` and `claim`: offers to run these nodes as one kernel, which must live until
   * `destroy`. The core drops an offer that overlaps an earlier one, and runs the nodes one by one
   * if the kernel refuses. If a group makes a cycle, the core cuts it into parts that do not, and
   * calls `group` again for each. */
  bp_status (*propose)(const bp_call* call, const int32_t* nodes, size_t count,
                       const bp_kernel* kernel);
  void* core; /* Belongs to the core. */

  /* Since 1.1. In `prepare` and `specialize`: compiled work that outlasts the process, if the
   * application has named a cache. `scope` is a BP_CACHE_*. A blob that is absent, stale or damaged
   * gives BP_UNAVAILABLE. The bytes last until the kernel's call returns. */
  bp_status (*cache_get)(const bp_call* call, int32_t scope, const char* name, const void** bytes,
                         size_t* size);
  /* The core deals with a failure to store, so a plugin may ignore the status. */
  bp_status (*cache_put)(const bp_call* call, int32_t scope, const char* name, const void* bytes,
                         size_t size);
};

/* ---- The entry point ---- */

/* One instance of a plugin. Each runtime makes its own. */
typedef struct bp_plugin {
  size_t size;
  uint32_t abi_major; /* BP_ABI_MAJOR. These first three fields are the same in every version. */
  uint32_t abi_minor;
  const char* name; /* Lower-case letters, digits and '_'. */
  const char* version;
  void* instance;                  /* Yours. */
  void (*destroy)(void* instance); /* Optional. Every device is closed by then. */
  size_t num_ops;
  const bp_op* const* ops;
  size_t num_options;
  const char* const* options; /* Keys without the plugin's name: "speed" for "acme.speed". */
  /* Optional: sees all the nodes planned for one device, with the views (Reshape and its kin)
   * between them, and calls bp_host.propose. Like `check`, it must not touch a device. */
  bp_status (*group)(const bp_call* call);
  const bp_devices* devices;
  const bp_memory* memory;
  const bp_queues* queues;
  const void* (*extension)(void* instance, const char* name); /* Optional; NULL if unknown. */
  /* Since 1.1. Optional: like `group`, but before nodes are placed, so it sees ops that the table
   * lacks. An offer then runs whole or not at all, and `group` may make it part of a larger one.
   * The core drops one whose results are read outside before its last node. */
  bp_status (*claim)(const bp_call* call);
} bp_plugin;

#define BP_PLUGIN_EXPORT __attribute__((visibility("default")))

/* The one function that a plugin exports. It must touch no driver and load no large library. */
BP_PLUGIN_EXPORT bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin);

#ifdef __cplusplus
}
#endif

#endif
