/* A plugin that needs static shapes, and whose Neg multiplies by the FACTOR in its cached blob. */
#include <backplane/plugin.h>
#include <stdlib.h>
#include <string.h>

#ifndef FACTOR
#define FACTOR (-1)
#endif
#ifndef SCOPE
#define SCOPE BP_CACHE_KERNEL
#endif

static bp_status check(const bp_call* call) {
  const bp_host* host = call->instance;
  const bp_value* x = call->graph->values[0];
  for (int32_t axis = 0; axis < x->rank; ++axis) {
    if (x->shape[axis] < 0) return host->fail(host, BP_UNSUPPORTED, "baker needs static shapes");
  }
  return BP_OK;
}

static bp_status prepare(const bp_call* call, void** prepared) {
  const bp_host* host = call->instance;
  const float compiled = FACTOR;
  const void* blob = &compiled;
  size_t size = sizeof compiled;
  const bp_status status = host->cache_get(call, SCOPE, "../factor", &blob, &size);
  if (status == BP_INVALID) return status;
  if (status != BP_OK) {
    host->log(host, BP_LOG_INFO, status == BP_UNSUPPORTED ? "compiled, for no cache" : "compiled");
    host->cache_put(call, SCOPE, "../factor", blob, size);
  }
  *prepared = malloc(size);
  if (*prepared == NULL) return BP_OUT_OF_MEMORY;
  memcpy(*prepared, blob, size);
  return BP_OK;
}

static bp_status run(const bp_call* call) {
  const bp_value* x = call->graph->values[0];
  const bp_value* y = call->graph->values[1];
  const float* from = (const float*)((const char*)x->buffer + x->offset);
  float* to = (float*)((char*)y->buffer + y->offset);
  int64_t count = 1;
  for (int32_t axis = 0; axis < x->rank; ++axis) count *= x->shape[axis];
  for (int64_t i = 0; i < count; ++i) to[i] = from[i] * *(const float*)call->prepared;
  return BP_OK;
}

static void release(void* device, void* state) {
  (void)device;
  free(state);
}

static const bp_dtypes f32 = BP_DTYPE_BIT(BP_F32);
static const bp_kernel kernel = {
    .size = sizeof(bp_kernel), .run = run, .check = check, .prepare = prepare, .release = release};
static const bp_op neg = {.size = sizeof(bp_op),
                          .name = "Neg",
                          .version = BP_OPSET,
                          .num_dtypes = 1,
                          .dtypes = &f32,
                          .kernel = &kernel};
static const bp_op* const ops[] = {&neg};
static bp_plugin baker = {.size = sizeof(bp_plugin),
                          .abi_major = BP_ABI_MAJOR,
                          .abi_minor = BP_ABI_MINOR,
                          .name = "baker",
                          .version = "1.0",
                          .num_ops = 1,
                          .ops = ops};

bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin) {
  baker.instance = (void*)host;
  *plugin = &baker;
  return BP_OK;
}
