/* A plugin built against version 1, with devices, memory, queues and every stage of a kernel. */
#include <backplane/plugin.h>
#include <stdlib.h>
#include <string.h>

/* The instance, each device, each queue and each event is just the host's address. */
static const bp_host* host_of(const void* handle) { return handle; }

static char* address(void* buffer, size_t offset) { return (char*)buffer + offset; }

static bp_status allocate(void* device, size_t bytes, void** buffer) {
  *buffer = malloc(bytes + 1);
  if (*buffer != NULL) return BP_OK;
  return host_of(device)->fail(host_of(device), BP_OUT_OF_MEMORY, "the heap is full");
}

static void deallocate(void* device, void* buffer) {
  (void)device;
  free(buffer);
}

static bp_status copy(void* device, void* queue, const bp_address* to, const bp_address* from,
                      size_t bytes) {
  (void)device, (void)queue;
  memmove(address(to->buffer, to->offset), address(from->buffer, from->offset), bytes);
  return BP_OK;
}

static bp_status make_handle(void* device, void* argument, void** handle) {
  (void)argument;
  *handle = device;
  return BP_OK;
}

static void drop_handle(void* device, void* handle) { (void)device, (void)handle; }

static bp_status wait_for(void* device, void* queue, void* event) {
  (void)device, (void)queue, (void)event;
  return BP_OK;
}

static bp_status enumerate(void* instance, const bp_device_info* const** devices, size_t* count) {
  static const bp_device_info info = {
      .size = sizeof info, .id = "v1-0", .priority = -1, .dtypes = BP_DTYPE_BIT(BP_F32)};
  static const bp_device_info* const list[] = {&info};
  (void)instance;
  *devices = list;
  *count = 1;
  return BP_OK;
}

static bp_status open_device(void* instance, const bp_device_info* info, void** device) {
  (void)info;
  *device = instance;
  return BP_OK;
}

static void close_device(void* device) { (void)device; }

/* Keeps the slope below zero: LeakyRelu's one attribute, or 0 for Relu. */
static bp_status prepare(const bp_call* call, void** prepared) {
  const bp_node* node = call->graph->nodes[0];
  const bp_status status = allocate(call->device, sizeof(float), prepared);
  if (status == BP_OK)
    *(float*)*prepared = node->num_attributes > 0 ? node->attributes[0]->floats[0] : 0;
  return status;
}

/* Keeps the number of elements. */
static bp_status specialize(const bp_call* call, void** specialized, size_t* scratch_bytes) {
  const bp_value* x = call->graph->values[call->graph->nodes[0]->inputs[0]];
  size_t count = 1;
  for (int32_t axis = 0; axis < x->rank; ++axis) count *= (size_t)x->shape[axis];
  *scratch_bytes = count * sizeof(float);
  const bp_status status = allocate(call->device, sizeof count, specialized);
  if (status == BP_OK) *(size_t*)*specialized = count;
  return status;
}

static bp_status run(const bp_call* call) {
  const bp_node* node = call->graph->nodes[0];
  const bp_value* input = call->graph->values[node->inputs[0]];
  const bp_value* output = call->graph->values[node->outputs[0]];
  const float slope = *(const float*)call->prepared;
  const size_t count = *(const size_t*)call->specialized;
  const float* x = (const float*)address(input->buffer, input->offset);
  float* y = (float*)address(call->scratch, call->scratch_offset);
  for (size_t i = 0; i < count; ++i) y[i] = x[i] < 0 ? (slope == 0 ? 0 : slope * x[i]) : x[i];
  memcpy(address(output->buffer, output->offset), y, count * sizeof(float));
  return BP_OK;
}

static const bp_dtypes f32 = BP_DTYPE_BIT(BP_F32);
static const bp_kernel kernel = {sizeof kernel, run, NULL, prepare, specialize, deallocate, NULL};
static const bp_op relu = {sizeof relu, NULL, "Relu", BP_OPSET, 0, 1, &f32, 0, 1, &kernel, NULL};
static const bp_op leaky = {sizeof leaky, NULL, "LeakyRelu", BP_OPSET, 0,   1,
                            &f32,         0,    1,           &kernel,  NULL};
static const bp_op* const ops[] = {&relu, &leaky};
static const bp_devices devices = {sizeof devices, enumerate, open_device, close_device, NULL};
static const bp_memory memory = {
    .size = sizeof memory, .alloc = allocate, .free = deallocate, .copy = copy};
static const bp_queues queues = {sizeof queues, make_handle, drop_handle,
                                 make_handle,   wait_for,    drop_handle};

/* The tests have one runtime at a time, so one table will do. */
bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin) {
  static bp_plugin table = {.size = sizeof table,
                            .abi_major = BP_ABI_MAJOR,
                            .abi_minor = BP_ABI_MINOR,
                            .name = "v1",
                            .version = "1.0",
                            .num_ops = 2,
                            .ops = ops,
                            .devices = &devices,
                            .memory = &memory,
                            .queues = &queues};
  table.instance = (void*)host;
  *plugin = &table;
  return BP_OK;
}
