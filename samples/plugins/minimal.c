/* A whole plugin in C99: cc -shared -fPIC -I PREFIX/include minimal.c -o minimal.so */
#include <backplane/plugin.h>

static float* elements(const bp_value* value) {
  return (float*)((char*)value->buffer + value->offset);
}

static bp_status run_neg(const bp_call* call) {
  const bp_node* node = call->graph->nodes[0];
  const bp_value* x = call->graph->values[node->inputs[0]];
  const bp_value* y = call->graph->values[node->outputs[0]];
  int64_t count = 1;
  for (int32_t axis = 0; axis < x->rank; ++axis) count *= x->shape[axis];
  for (int64_t i = 0; i < count; ++i) elements(y)[i] = -elements(x)[i];
  return BP_OK;
}

static const bp_dtypes f32 = BP_DTYPE_BIT(BP_F32);
static const bp_kernel neg_kernel = {.size = sizeof(bp_kernel), .run = run_neg};
static const bp_op neg = {.size = sizeof(bp_op),
                          .name = "Neg",
                          .version = BP_OPSET,
                          .num_dtypes = 1,
                          .dtypes = &f32,
                          .kernel = &neg_kernel};
static const bp_op* const ops[] = {&neg};
static const bp_plugin minimal = {.size = sizeof(bp_plugin),
                                  .abi_major = BP_ABI_MAJOR,
                                  .abi_minor = BP_ABI_MINOR,
                                  .name = "minimal",
                                  .version = "1.0",
                                  .num_ops = 1,
                                  .ops = ops};

bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin) {
  (void)host;
  *plugin = &minimal;
  return BP_OK;
}
