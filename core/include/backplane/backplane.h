/* The Backplane application API. C99.
 *
 * Errors. A call that can fail returns a bp_status, and leaves its results untouched unless that
 * is BP_OK. bp_last_error then has the message.
 *
 * Lifetimes. Each object is released with its own function, in any order: it keeps alive whatever
 * it needs. Releasing NULL does nothing.
 *
 * Threads. A bp_context belongs to one thread at a time. Any threads may share the other objects.
 *
 * Growth. A struct that starts with `size` only grows at the end. Zero it and set `size` to its
 * sizeof before passing it in, also when the call fills it.
 *
 * Devices are named "plugin:number"; "plugin" means "plugin:0". NULL and "cpu" both name host
 * memory, whichever plugins are present. */
#ifndef BACKPLANE_BACKPLANE_H
#define BACKPLANE_BACKPLANE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define BP_API __attribute__((visibility("default")))

/* Shared with plugin.h, so that each header stands alone. */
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

typedef struct bp_runtime bp_runtime; /* Plugins, devices, options and one thread pool. */
typedef struct bp_tensor bp_tensor;   /* A dense row-major array on one device. */
typedef struct bp_ragged bp_ragged;   /* Rows of different lengths on one device. */
typedef struct bp_model bp_model;     /* A parsed ONNX file. Needs no runtime. */
typedef struct bp_plan bp_plan;       /* Where each node runs, and why. */
typedef struct bp_program bp_program; /* A model made ready to run. */
typedef struct bp_context bp_context; /* One thread's arena, queues and carried state. */
struct DLManagedTensorVersioned;      /* From dlpack.h, version 1. */

/* One setting. The manual lists the keys; an unknown one is an error. */
typedef struct bp_option {
  const char* key;
  const char* value;
} bp_option;

/* The form of a report. */
typedef int32_t bp_format;
enum {
  BP_FORMAT_SUMMARY = 0, /* A short table. */
  BP_FORMAT_JSON = 1,
  BP_FORMAT_NODES = 2, /* Plans only: a table with a line for each node. */
  BP_FORMAT_DOT = 3    /* Plans only: a Graphviz picture coloured by device. */
};

/* The library's version, such as "1.0.0". */
BP_API const char* bp_version(void);
/* The message of this thread's last failure, valid until its next one. */
BP_API const char* bp_last_error(void);
/* Releases text that a call returned through `char**`. */
BP_API void bp_text_release(char* text);
/* "f32", "i64" and so on; NULL for a number that is not a dtype. */
BP_API const char* bp_dtype_name(bp_dtype dtype);
/* The width of one element; 0 for a number that is not a dtype. */
BP_API size_t bp_dtype_bits(bp_dtype dtype);

/* ---- Runtime and devices ---- */

/* Receives one log message, from any thread, but never two at once. */
typedef void (*bp_log_callback)(void* user, bp_log_level level, const char* message);

/* Loads the plugins. `options` override those in BACKPLANE_OPTIONS. Without `log`, nothing is
 * printed unless the option "log" asks. `log` is not called after bp_runtime_release. */
BP_API bp_status bp_runtime_create(const bp_option* options, size_t num_options,
                                   bp_log_callback log, void* user, bp_runtime** runtime);
BP_API void bp_runtime_release(bp_runtime* runtime);
/* Describes the device view and each plugin's state. It opens no device unless `open` is not 0,
 * which adds each one's free memory. */
BP_API bp_status bp_runtime_report(const bp_runtime* runtime, bp_format format, int open,
                                   char** text);
/* Frees idle pooled memory, and what programs and contexts keep for runs that are not in
 * progress. Carried state stays. */
BP_API bp_status bp_runtime_trim(const bp_runtime* runtime);

/* A device of the view. The strings live as long as the runtime. */
typedef struct bp_device {
  size_t size;
  const char* name; /* "plugin:number" */
  const char* id;   /* The same in every process on the machine. */
  const char* description;
  uint64_t dtypes;       /* Bit d is set for dtype d. */
  uint64_t memory_total; /* In bytes; 0 if unknown. */
  int host_memory;       /* Whether its tensors are plain host memory. */
} bp_device;

/* A device's memory, in bytes. `in_use` and `peak` count this runtime's tensors and arenas. */
typedef struct bp_memory_usage {
  size_t size;
  uint64_t total;
  uint64_t free;
  uint64_t in_use;
  uint64_t peak;
} bp_memory_usage;

/* Lists one plugin's devices, or every plugin's if `plugin` is NULL. Writes at most `capacity`
 * names, and sets `count` to how many there are. */
BP_API bp_status bp_device_list(const bp_runtime* runtime, const char* plugin, const char** names,
                                size_t capacity, size_t* count);
/* Describes a device without opening it. */
BP_API bp_status bp_device_get(const bp_runtime* runtime, const char* name, bp_device* device);
/* Opens the device. */
BP_API bp_status bp_device_memory(const bp_runtime* runtime, const char* name,
                                  bp_memory_usage* usage);
/* The op-by-dtype table; as JSON, a target file. A plugin's name alone gives its nominal device
 * when it has no real one. */
BP_API bp_status bp_device_ops(const bp_runtime* runtime, const char* name, bp_format format,
                               char** text);
/* Whether the device declares the op, with these dtypes for its type variables (T, U...). */
BP_API bp_status bp_device_supports(const bp_runtime* runtime, const char* name, const char* op,
                                    const bp_dtype* dtypes, size_t num_dtypes, int* supported);

/* ---- Tensors. `runtime` may be NULL for host memory. ---- */

/* Allocates a tensor, and leaves its elements unset. */
BP_API bp_status bp_tensor_create(const bp_runtime* runtime, const char* device, bp_dtype dtype,
                                  const int64_t* shape, size_t rank, bp_tensor** tensor);
/* Uses the caller's memory: a host pointer or the device's own kind of buffer. After a success,
 * `release(user)` is called, if not NULL, once nothing uses it. */
BP_API bp_status bp_tensor_wrap(const bp_runtime* runtime, const char* device, bp_dtype dtype,
                                const int64_t* shape, size_t rank, void* data,
                                void (*release)(void* user), void* user, bp_tensor** tensor);
BP_API void bp_tensor_release(bp_tensor* tensor);
BP_API bp_dtype bp_tensor_dtype(const bp_tensor* tensor);
BP_API size_t bp_tensor_rank(const bp_tensor* tensor);
BP_API const int64_t* bp_tensor_shape(const bp_tensor* tensor); /* Lives as long as `tensor`. */
BP_API size_t bp_tensor_bytes(const bp_tensor* tensor);
BP_API const char* bp_tensor_device(const bp_tensor* tensor); /* Lives as long as `tensor`. */
/* Waits for all queued work on the tensor, and reports a failure of the work that writes it. */
BP_API bp_status bp_tensor_wait(const bp_tensor* tensor);
/* Waits, and points at the first element. Fails unless the tensor is in host memory. */
BP_API bp_status bp_tensor_data(const bp_tensor* tensor, void** data);
/* Copies the elements between two tensors of one dtype and shape, on any devices, and waits. */
BP_API bp_status bp_tensor_copy(const bp_tensor* from, bp_tensor* to);
/* The tensor on a device: a copy, or the same memory if it is already there. */
BP_API bp_status bp_tensor_to(const bp_runtime* runtime, const bp_tensor* tensor,
                              const char* device, bp_tensor** moved);
/* Reads a .npy file or an ONNX TensorProto (.pb) into host memory. */
BP_API bp_status bp_tensor_load(const char* path, bp_tensor** tensor);
/* Writes a .npy file, or a TensorProto if the path ends in ".pb". */
BP_API bp_status bp_tensor_save(const bp_tensor* tensor, const char* path);
/* Takes over `managed` after a success. Host memory that is not dense row-major is copied. Work on
 * the tensor follows what is on its device's default stream; binding.h can name other streams. */
BP_API bp_status bp_tensor_from_dlpack(const bp_runtime* runtime,
                                       struct DLManagedTensorVersioned* managed,
                                       bp_tensor** tensor);
/* Waits, and shares the tensor's memory. The receiver calls the deleter, which waits for the work
 * that the application has queued on the tensor's device. */
BP_API bp_status bp_tensor_to_dlpack(const bp_tensor* tensor,
                                     struct DLManagedTensorVersioned** managed);

/* ---- Ragged tensors. Row i is values[offsets[i] : offsets[i + 1]]. ---- */

/* Both parts must be on one device. `offsets` is i32 or i64, starts at 0, never falls, and ends at
 * the first dimension of `values`. */
BP_API bp_status bp_ragged_create(const bp_tensor* values, const bp_tensor* offsets,
                                  bp_ragged** ragged);
/* Takes the first lengths[i] items of row i. Both parts must be on one device. */
BP_API bp_status bp_ragged_from_padded(const bp_tensor* padded, const bp_tensor* lengths,
                                       bp_ragged** ragged);
/* Pads each row to the longest, with the one element at `fill`, or with zeros if it is NULL. */
BP_API bp_status bp_ragged_to_padded(const bp_ragged* ragged, const void* fill, bp_tensor** padded,
                                     bp_tensor** lengths);
/* Moves both parts, as bp_tensor_to does. */
BP_API bp_status bp_ragged_to(const bp_runtime* runtime, const bp_ragged* ragged,
                              const char* device, bp_ragged** moved);
/* New handles to the two parts. */
BP_API bp_status bp_ragged_parts(const bp_ragged* ragged, bp_tensor** values, bp_tensor** offsets);
BP_API void bp_ragged_release(bp_ragged* ragged);

/* ---- Single ops ---- */

/* An attribute: set one of the pointers. A single number is a list of one. */
typedef struct bp_op_attribute {
  const char* name;
  size_t count; /* Of `ints`, `floats` or `strings`. */
  const int64_t* ints;
  const float* floats;
  const char* const* strings;
  const bp_tensor* tensor;
} bp_op_attribute;

/* Runs an op of the op reference, or "domain::Op" for a custom one, on the device that its inputs
 * are on, and puts the outputs there even if it was rerouted. A NULL input is an optional one left
 * out. Inputs that decide an output's shape may also be in host memory. */
BP_API bp_status bp_op_run(const bp_runtime* runtime, const char* op,
                           const bp_op_attribute* attributes, size_t num_attributes,
                           const bp_tensor* const* inputs, size_t num_inputs, bp_tensor** outputs,
                           size_t num_outputs);

/* ---- Models ---- */

/* An input or output of a model. The pointers live as long as the model. */
typedef struct bp_port {
  size_t size;
  const char* name;
  bp_dtype dtype;
  int32_t rank;                 /* -1 if the file does not say. */
  const int64_t* shape;         /* -1 for a dimension that may vary. */
  const char* const* dim_names; /* "" for a dimension without a name. */
} bp_port;

/* Maps an ONNX file. Weights are read only when a program needs them. */
BP_API bp_status bp_model_load(const char* path, const bp_option* options, size_t num_options,
                               bp_model** model);
/* Parses a copy of the bytes. External data is looked for under `folder`, which may be NULL. */
BP_API bp_status bp_model_parse(const void* bytes, size_t size, const char* folder,
                                const bp_option* options, size_t num_options, bp_model** model);
/* The same model with other outputs: any values of its main graph, by name. It lists only the
 * inputs that those need. A run may still give the others, which it does not read. */
BP_API bp_status bp_model_select(const bp_model* model, const char* const* names, size_t count,
                                 bp_model** selected);
BP_API void bp_model_release(bp_model* model);
BP_API size_t bp_model_num_inputs(const bp_model* model);
BP_API size_t bp_model_num_outputs(const bp_model* model);
BP_API bp_status bp_model_input(const bp_model* model, size_t index, bp_port* port);
BP_API bp_status bp_model_output(const bp_model* model, size_t index, bp_port* port);
/* The inputs that have an initializer as their default. They are not among the inputs above, and a
 * run feeds them only by name. Each set that is fed gets a plan of its own on first use. */
BP_API size_t bp_model_num_optional_inputs(const bp_model* model);
BP_API bp_status bp_model_optional_input(const bp_model* model, size_t index, bp_port* port);

/* ---- Plans and programs. `options` override the runtime's. ---- */

/* Places a model without opening a device or reading large weights. `target` is NULL for the
 * runtime's own devices, or else a plugin's name or the path of a target file. */
BP_API bp_status bp_plan_create(const bp_runtime* runtime, const bp_model* model,
                                const char* target, const bp_option* options, size_t num_options,
                                bp_plan** plan);
BP_API bp_status bp_plan_report(const bp_plan* plan, bp_format format, char** text);
BP_API void bp_plan_release(bp_plan* plan);

/* Plans a model, starts its devices and packs its weights. */
BP_API bp_status bp_program_create(const bp_runtime* runtime, const bp_model* model,
                                   const bp_option* options, size_t num_options,
                                   bp_program** program);
/* The plan of the latest run, which shows whatever a device refused on the way. */
BP_API bp_status bp_program_plan(const bp_program* program, bp_plan** plan);
BP_API void bp_program_release(bp_program* program);

/* ---- Running ---- */

enum {
  /* New outputs stay on the device that made them. Otherwise they are in host memory. */
  BP_RUN_KEEP_ON_DEVICE = 1,
  /* Returns once the work is queued. Do not write to an input before bp_tensor_wait on it. */
  BP_RUN_ASYNC = 2,
  /* Times each kernel and transfer, waiting for each, for bp_context_trace and profile.h. */
  BP_RUN_TRACE = 4
};

/* While a run is in progress, the runtime's runs of a lower priority pause, even inside a kernel,
 * unless there are threads enough for both. */
typedef int32_t bp_priority;
enum { BP_PRIORITY_LOW = -1, BP_PRIORITY_NORMAL = 0, BP_PRIORITY_HIGH = 1 };

/* The arguments of one run. An input is never written, unless it is given as an output too. */
typedef struct bp_run {
  size_t size;
  size_t num_inputs;
  const char* const* input_names; /* NULL: `inputs` are in the model's order. */
  const bp_tensor* const* inputs; /* On any devices of the runtime. */
  size_t num_outputs;             /* As many as the model has. */
  /* In the model's order. The run fills a tensor that is there, which must have the result's dtype
   * and shape, and replaces NULL with a new tensor. One may share memory with an input, but not
   * with another output. */
  bp_tensor** outputs;
  uint32_t flags; /* BP_RUN_* */
  /* Optional. Read atomically, between kernels and inside long ones; once it is not 0 the run gives
   * BP_CANCELLED. Carried state stays as it was. */
  const int32_t* cancel;
  bp_priority priority;
  /* Unless it is 0, the run is cancelled when CLOCK_MONOTONIC reaches this many nanoseconds. */
  int64_t deadline_ns;
} bp_run;

/* Stores a value in a flag for bp_run.cancel, atomically: from any thread or signal handler. */
BP_API void bp_cancel_store(int32_t* flag, int32_t value);
/* The bp_run.deadline_ns that is so many seconds from now. */
BP_API int64_t bp_deadline_after(double seconds);

/* Runs on a context that the program lends for the call. */
BP_API bp_status bp_program_run(const bp_program* program, const bp_run* run);

BP_API bp_status bp_context_create(const bp_program* program, bp_context** context);
BP_API void bp_context_release(bp_context* context);
BP_API bp_status bp_context_run(bp_context* context, const bp_run* run);
/* Keeps an output in the context, as the named input of the next run: a KV cache. That output
 * stays NULL in bp_run. Passing the input again, as the first run must, starts afresh. */
BP_API bp_status bp_context_carry(bp_context* context, const char* output, const char* input);
/* Keeps a copy of the tensor, on the device that reads it, for the runs that leave the input out.
 * NULL unbinds the input. */
BP_API bp_status bp_context_bind(bp_context* context, const char* input, const bp_tensor* tensor);

/* The next four work on carried state. They wait for the context's queued runs, and change nothing
 * if they fail. With no `inputs`, they apply to every carried input. An axis may be negative. */

/* A copy, in host memory, of what is carried to the input. */
BP_API bp_status bp_context_state(bp_context* context, const char* input, bp_tensor** tensor);
/* Keeps the first `length` positions along the axis. A cache of fixed capacity keeps its shape. */
BP_API bp_status bp_context_truncate(bp_context* context, const char* const* inputs,
                                     size_t num_inputs, int64_t axis, int64_t length);
/* Position i along the axis becomes what position indices[i] was. Indices may repeat, and there may
 * be more or fewer than before. */
BP_API bp_status bp_context_reorder(bp_context* context, const char* const* inputs,
                                    size_t num_inputs, int64_t axis, const int64_t* indices,
                                    size_t num_indices);
/* Makes the context carry and bind what `source` does, with a copy of its state. Both must be of
 * one program. */
BP_API bp_status bp_context_copy_state(bp_context* context, bp_context* source);

/* Puts this context's work for a device on the application's own stream. NULL is the default
 * stream, on a device that has one. */
BP_API bp_status bp_context_use_stream(bp_context* context, const char* device, void* stream);
/* The latest run with BP_RUN_TRACE, as Chrome trace JSON, which Perfetto opens. */
BP_API bp_status bp_context_trace(const bp_context* context, char** text);

#ifdef __cplusplus
}
#endif

#endif
