/* A plugin with one row, for the op "old.op" as of "old.opset". "old.dtypes" has a hexadecimal set
 * for each type variable. It computes ReduceMax over one axis of a matrix, which it takes from an
 * attribute. For any other node, `run` fails with the node as it was shown. */
#include <backplane/plugin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void reduce_max(const bp_value* x, int64_t axis, const bp_value* y) {
  const float* from = (const float*)((char*)x->buffer + x->offset);
  float* to = (float*)((char*)y->buffer + y->offset);
  for (int64_t i = 0; i < x->shape[0]; ++i) {
    for (int64_t j = 0; j < x->shape[1]; ++j, ++from) {
      float* most = &to[axis == 0 ? j : i];
      if ((axis == 0 ? i : j) == 0 || *from > *most) *most = *from;
    }
  }
}

static bp_status run(const bp_call* call) {
  const bp_host* host = call->instance;
  const bp_node* node = call->graph->nodes[0];
  if (strcmp(node->op, "ReduceMax") == 0 && strcmp(node->attributes[0]->name, "axes") == 0) {
    reduce_max(call->graph->values[node->inputs[0]], node->attributes[0]->ints[0],
               call->graph->values[node->outputs[0]]);
    return BP_OK;
  }
  char text[1024];
  int end = snprintf(text, sizeof text, "shown: %zu", node->num_inputs);
  for (size_t i = 0; i < node->num_attributes; ++i) {
    const bp_attribute* attribute = node->attributes[i];
    const size_t room = sizeof text - end;
    if (attribute->kind == BP_ATTR_STRINGS) {
      end += snprintf(text + end, room, " %s=%s", attribute->name, attribute->strings[0]);
    } else {
      const int real = attribute->kind == BP_ATTR_FLOATS;
      const double first = real ? attribute->floats[0] : (double)attribute->ints[0];
      end += snprintf(text + end, room, " %s=%g", attribute->name, first);
    }
  }
  return host->fail(host, BP_FAILED, text);
}

/* Each process has one runtime. */
bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin) {
  static const char* const options[] = {"op", "opset", "dtypes"};
  static const bp_kernel kernel = {.size = sizeof kernel, .run = run};
  static bp_dtypes dtypes[4];
  static bp_op op = {.size = sizeof op, .dtypes = dtypes, .kernel = &kernel};
  static const bp_op* const ops[] = {&op};
  static bp_plugin table = {.size = sizeof table,
                            .abi_major = BP_ABI_MAJOR,
                            .abi_minor = BP_ABI_MINOR,
                            .name = "old",
                            .num_options = 3,
                            .options = options,
                            .num_ops = 1,
                            .ops = ops};
  op.name = host->option(host, "old.op");
  op.version = (int32_t)strtol(host->option(host, "old.opset"), NULL, 10);
  for (char* rest = (char*)host->option(host, "old.dtypes"); *rest != '\0' && op.num_dtypes < 4;) {
    dtypes[op.num_dtypes++] = strtoull(rest, &rest, 16);
  }
  table.instance = (void*)host;
  *plugin = &table;
  return BP_OK;
}
