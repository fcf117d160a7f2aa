/* The layout and the constants of version 1, on 64-bit Linux, asserted of today's headers.
 * A line here never changes. A new field or constant adds one. */
#include <backplane/backplane.h>
#include <backplane/plugin.h>

#define SAME(expression, value) _Static_assert((expression) == (value), #expression " has changed")
#define FIELD(type, field, offset, bytes) \
  SAME(offsetof(type, field), offset);    \
  SAME(sizeof(__typeof__(((type*)0)->field)), bytes)

FIELD(bp_value, size, 0, 8);
FIELD(bp_value, dtype, 8, 4);
FIELD(bp_value, flags, 12, 4);
FIELD(bp_value, rank, 16, 4);
FIELD(bp_value, shape, 24, 8);
FIELD(bp_value, strides, 32, 8);
FIELD(bp_value, buffer, 40, 8);
FIELD(bp_value, offset, 48, 8);
FIELD(bp_value, constant_id, 56, 8);

FIELD(bp_attribute, size, 0, 8);
FIELD(bp_attribute, name, 8, 8);
FIELD(bp_attribute, kind, 16, 4);
FIELD(bp_attribute, count, 24, 8);
FIELD(bp_attribute, ints, 32, 8);
FIELD(bp_attribute, floats, 40, 8);
FIELD(bp_attribute, strings, 48, 8);
FIELD(bp_attribute, tensor, 56, 8);

FIELD(bp_node, size, 0, 8);
FIELD(bp_node, name, 8, 8);
FIELD(bp_node, domain, 16, 8);
FIELD(bp_node, op, 24, 8);
FIELD(bp_node, flags, 32, 4);
FIELD(bp_node, num_inputs, 40, 8);
FIELD(bp_node, inputs, 48, 8);
FIELD(bp_node, num_outputs, 56, 8);
FIELD(bp_node, outputs, 64, 8);
FIELD(bp_node, num_attributes, 72, 8);
FIELD(bp_node, attributes, 80, 8);

FIELD(bp_graph, size, 0, 8);
FIELD(bp_graph, num_nodes, 8, 8);
FIELD(bp_graph, nodes, 16, 8);
FIELD(bp_graph, num_values, 24, 8);
FIELD(bp_graph, values, 32, 8);

FIELD(bp_device_info, size, 0, 8);
FIELD(bp_device_info, id, 8, 8);
FIELD(bp_device_info, description, 16, 8);
FIELD(bp_device_info, priority, 24, 4);
FIELD(bp_device_info, traits, 28, 4);
FIELD(bp_device_info, dtypes, 32, 8);
FIELD(bp_device_info, memory_total, 40, 8);
FIELD(bp_device_info, dlpack_type, 48, 4);
FIELD(bp_device_info, ordinal, 52, 4);

FIELD(bp_call, size, 0, 8);
FIELD(bp_call, graph, 8, 8);
FIELD(bp_call, device_info, 16, 8);
FIELD(bp_call, instance, 24, 8);
FIELD(bp_call, data, 32, 8);
FIELD(bp_call, device, 40, 8);
FIELD(bp_call, prepared, 48, 8);
FIELD(bp_call, specialized, 56, 8);
FIELD(bp_call, queue, 64, 8);
FIELD(bp_call, scratch, 72, 8);
FIELD(bp_call, scratch_offset, 80, 8);
FIELD(bp_call, core, 88, 8);

FIELD(bp_kernel, size, 0, 8);
FIELD(bp_kernel, run, 8, 8);
FIELD(bp_kernel, check, 16, 8);
FIELD(bp_kernel, prepare, 24, 8);
FIELD(bp_kernel, specialize, 32, 8);
FIELD(bp_kernel, release, 40, 8);
FIELD(bp_kernel, data, 48, 8);

FIELD(bp_op, size, 0, 8);
FIELD(bp_op, domain, 8, 8);
FIELD(bp_op, name, 16, 8);
FIELD(bp_op, version, 24, 4);
FIELD(bp_op, flags, 28, 4);
FIELD(bp_op, num_dtypes, 32, 8);
FIELD(bp_op, dtypes, 40, 8);
FIELD(bp_op, host_inputs, 48, 8);
FIELD(bp_op, overwritable_inputs, 56, 8);
FIELD(bp_op, kernel, 64, 8);
FIELD(bp_op, infer, 72, 8);

FIELD(bp_devices, size, 0, 8);
FIELD(bp_devices, enumerate, 8, 8);
FIELD(bp_devices, open, 16, 8);
FIELD(bp_devices, close, 24, 8);
FIELD(bp_devices, nominal, 32, 8);

FIELD(bp_address, size, 0, 8);
FIELD(bp_address, device, 8, 8);
FIELD(bp_address, buffer, 16, 8);
FIELD(bp_address, offset, 24, 8);

FIELD(bp_memory, size, 0, 8);
FIELD(bp_memory, alloc, 8, 8);
FIELD(bp_memory, free, 16, 8);
FIELD(bp_memory, copy, 24, 8);
FIELD(bp_memory, available, 32, 8);
FIELD(bp_memory, alloc_pinned, 40, 8);
FIELD(bp_memory, free_pinned, 48, 8);
FIELD(bp_memory, adopt, 56, 8);

FIELD(bp_queues, size, 0, 8);
FIELD(bp_queues, create, 8, 8);
FIELD(bp_queues, destroy, 16, 8);
FIELD(bp_queues, record, 24, 8);
FIELD(bp_queues, wait, 32, 8);
FIELD(bp_queues, release, 40, 8);

FIELD(bp_capture, size, 0, 8);
FIELD(bp_capture, begin, 8, 8);
FIELD(bp_capture, end, 16, 8);
FIELD(bp_capture, replay, 24, 8);
FIELD(bp_capture, release, 32, 8);

FIELD(bp_ranges, size, 0, 8);
FIELD(bp_ranges, push, 8, 8);
FIELD(bp_ranges, pop, 16, 8);

FIELD(bp_host, size, 0, 8);
FIELD(bp_host, abi_major, 8, 4);
FIELD(bp_host, abi_minor, 12, 4);
FIELD(bp_host, fail, 16, 8);
FIELD(bp_host, log, 24, 8);
FIELD(bp_host, option, 32, 8);
FIELD(bp_host, workers, 40, 8);
FIELD(bp_host, parallel_for, 48, 8);
FIELD(bp_host, constant, 56, 8);
FIELD(bp_host, packed, 64, 8);
FIELD(bp_host, reuse, 72, 8);
FIELD(bp_host, output, 80, 8);
FIELD(bp_host, propose, 88, 8);
FIELD(bp_host, core, 96, 8);

FIELD(bp_plugin, size, 0, 8);
FIELD(bp_plugin, abi_major, 8, 4);
FIELD(bp_plugin, abi_minor, 12, 4);
FIELD(bp_plugin, name, 16, 8);
FIELD(bp_plugin, version, 24, 8);
FIELD(bp_plugin, instance, 32, 8);
FIELD(bp_plugin, destroy, 40, 8);
FIELD(bp_plugin, num_ops, 48, 8);
FIELD(bp_plugin, ops, 56, 8);
FIELD(bp_plugin, num_options, 64, 8);
FIELD(bp_plugin, options, 72, 8);
FIELD(bp_plugin, group, 80, 8);
FIELD(bp_plugin, devices, 88, 8);
FIELD(bp_plugin, memory, 96, 8);
FIELD(bp_plugin, queues, 104, 8);
FIELD(bp_plugin, extension, 112, 8);

FIELD(bp_option, key, 0, 8);
FIELD(bp_option, value, 8, 8);
SAME(sizeof(bp_option), 16);

FIELD(bp_device, size, 0, 8);
FIELD(bp_device, name, 8, 8);
FIELD(bp_device, id, 16, 8);
FIELD(bp_device, description, 24, 8);
FIELD(bp_device, dtypes, 32, 8);
FIELD(bp_device, memory_total, 40, 8);
FIELD(bp_device, host_memory, 48, 4);

FIELD(bp_memory_usage, size, 0, 8);
FIELD(bp_memory_usage, total, 8, 8);
FIELD(bp_memory_usage, free, 16, 8);
FIELD(bp_memory_usage, in_use, 24, 8);
FIELD(bp_memory_usage, peak, 32, 8);

FIELD(bp_op_attribute, name, 0, 8);
FIELD(bp_op_attribute, count, 8, 8);
FIELD(bp_op_attribute, ints, 16, 8);
FIELD(bp_op_attribute, floats, 24, 8);
FIELD(bp_op_attribute, strings, 32, 8);
FIELD(bp_op_attribute, tensor, 40, 8);
SAME(sizeof(bp_op_attribute), 48);

FIELD(bp_port, size, 0, 8);
FIELD(bp_port, name, 8, 8);
FIELD(bp_port, dtype, 16, 4);
FIELD(bp_port, rank, 20, 4);
FIELD(bp_port, shape, 24, 8);
FIELD(bp_port, dim_names, 32, 8);

FIELD(bp_run, size, 0, 8);
FIELD(bp_run, num_inputs, 8, 8);
FIELD(bp_run, input_names, 16, 8);
FIELD(bp_run, inputs, 24, 8);
FIELD(bp_run, num_outputs, 32, 8);
FIELD(bp_run, outputs, 40, 8);
FIELD(bp_run, flags, 48, 4);
FIELD(bp_run, cancel, 56, 8);

SAME(BP_ABI_MAJOR, 1);
SAME(BP_OK, 0);
SAME(BP_INVALID, 1);
SAME(BP_UNSUPPORTED, 2);
SAME(BP_OUT_OF_MEMORY, 3);
SAME(BP_UNAVAILABLE, 4);
SAME(BP_CANCELLED, 5);
SAME(BP_FAILED, 6);
SAME(BP_F32, 1);
SAME(BP_U8, 2);
SAME(BP_I8, 3);
SAME(BP_U16, 4);
SAME(BP_I16, 5);
SAME(BP_I32, 6);
SAME(BP_I64, 7);
SAME(BP_BOOL, 9);
SAME(BP_F16, 10);
SAME(BP_F64, 11);
SAME(BP_U32, 12);
SAME(BP_U64, 13);
SAME(BP_BF16, 16);
SAME(BP_F8E4M3FN, 17);
SAME(BP_F8E4M3FNUZ, 18);
SAME(BP_F8E5M2, 19);
SAME(BP_F8E5M2FNUZ, 20);
SAME(BP_U4, 21);
SAME(BP_I4, 22);
SAME(BP_F4E2M1, 23);
SAME(BP_F8E8M0, 24);
SAME(BP_U2, 25);
SAME(BP_I2, 26);
SAME(BP_F6E2M3, 27);
SAME(BP_F6E3M2, 28);
SAME(BP_LOG_DEBUG, 0);
SAME(BP_LOG_INFO, 1);
SAME(BP_LOG_WARNING, 2);
SAME(BP_LOG_ERROR, 3);
SAME(BP_VALUE_CONSTANT, 1);
SAME(BP_VALUE_HOST, 2);
SAME(BP_VALUE_OUTPUT, 4);
SAME(BP_ATTR_INTS, 1);
SAME(BP_ATTR_FLOATS, 2);
SAME(BP_ATTR_STRINGS, 3);
SAME(BP_ATTR_TENSOR, 4);
SAME(BP_NODE_CHANNELS_LAST, 1);
SAME(BP_NODE_FOLDABLE, 2);
SAME(BP_NODE_TF32, 4);
SAME(BP_DEVICE_HOST_MEMORY, 1);
SAME(BP_DEVICE_CONCURRENT, 2);
SAME(BP_OP_CHANNELS_LAST, 1);
SAME(BP_MISSING_LIBRARY, 64);
SAME(BP_REUSE_OVERWRITE, 1);
SAME(BP_REUSE_APPEND, 2);
SAME(BP_FORMAT_SUMMARY, 0);
SAME(BP_FORMAT_JSON, 1);
SAME(BP_FORMAT_NODES, 2);
SAME(BP_FORMAT_DOT, 3);
SAME(BP_RUN_KEEP_ON_DEVICE, 1);
SAME(BP_RUN_ASYNC, 2);
SAME(BP_RUN_TRACE, 4);
