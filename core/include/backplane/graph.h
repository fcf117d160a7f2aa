/* What an adapter to another framework needs beyond backplane.h, whose rules hold here too:
 * building a model in memory, and reading a model's metadata and a plan's nodes. C99. */
#ifndef BACKPLANE_GRAPH_H
#define BACKPLANE_GRAPH_H

#include <backplane/backplane.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Building a model. Values go by name, as in an ONNX file. One thread at a time. ---- */

typedef struct bp_builder bp_builder;

/* ONNX's own ops are in the form of `opset`. A body takes the opset of its model. */
BP_API bp_status bp_builder_create(int32_t opset, bp_builder** builder);
BP_API void bp_builder_release(bp_builder* builder);

/* `dim_names` may be NULL. An output may leave its dtype 0 and its rank -1. */
BP_API bp_status bp_builder_add_input(bp_builder* builder, const bp_port* port);
BP_API bp_status bp_builder_add_output(bp_builder* builder, const bp_port* port);
/* Shares the memory of a tensor in host memory, and copies any other. The model and its programs
 * hold on to it, and it must not change while they live. */
BP_API bp_status bp_builder_add_constant(bp_builder* builder, const char* name,
                                         const bp_tensor* tensor);

typedef struct bp_builder_node {
  size_t size;
  const char* name;   /* May be NULL. */
  const char* domain; /* NULL or "" for ONNX's own. */
  const char* op;
  size_t num_inputs;
  const char* const* inputs; /* NULL or "" for an optional one left out. */
  size_t num_outputs;
  const char* const* outputs; /* Likewise. */
  size_t num_attributes;
  const bp_op_attribute* attributes;
  /* Attributes that hold graphs, such as "then_branch". Each is copied, and may read the values of
   * the graphs around it. */
  size_t num_bodies;
  const char* const* body_names;
  const bp_builder* const* bodies;
} bp_builder_node;

/* Nodes may come in any order. */
BP_API bp_status bp_builder_add_node(bp_builder* builder, const bp_builder_node* node);
/* Checks the graph as bp_model_load checks a file. The builder stays as it is. */
BP_API bp_status bp_builder_finish(const bp_builder* builder, bp_model** model);

/* ---- Metadata. The strings live as long as the model. ---- */

typedef struct bp_model_info {
  size_t size;
  const char* producer; /* "" where the file says nothing. */
  const char* producer_version;
  const char* domain;
  const char* description;
  const char* graph_name;
  const char* graph_description;
  int64_t version;
  size_t num_properties;
  const bp_option* properties; /* The file's metadata_props, in order. */
} bp_model_info;

BP_API bp_status bp_model_get_info(const bp_model* model, bp_model_info* info);

/* ---- A plan's nodes: those of its JSON report. The strings live as long as the plan. ---- */

typedef struct bp_plan_node {
  size_t size;
  const char* name;
  const char* op;
  const char* device; /* "" where a field does not apply. */
  const char* dtype;
  const char* how;
  const char* reason;
  const char* fused_into;
  const char* ran_as;
} bp_plan_node;

BP_API size_t bp_plan_num_nodes(const bp_plan* plan);
BP_API bp_status bp_plan_get_node(const bp_plan* plan, size_t index, bp_plan_node* node);

#ifdef __cplusplus
}
#endif

#endif
