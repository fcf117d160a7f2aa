// Single ops.
#include "api/attribute.hpp"
#include "api/boundary.hpp"
#include "api/call_tensors.hpp"
#include "exec/eager.hpp"

using bp::required;

bp_status bp_op_run(const bp_runtime* runtime, const char* op, const bp_op_attribute* attributes,
                    size_t num_attributes, const bp_tensor* const* inputs, size_t num_inputs,
                    bp_tensor** outputs, size_t num_outputs) {
  return bp::guard([&] {
    bp::EagerOps::Attributes map;
    for (const bp_op_attribute& attribute : required(attributes, num_attributes, "attributes")) {
      map[&required(attribute.name, "name")] = bp::to_attribute(attribute);
    }
    bp::CallTensors tensors;
    for (const bp_tensor* input : required(inputs, num_inputs, "inputs")) {
      tensors.inputs().push_back(input == nullptr ? nullptr : &input->tensor);
    }
    const auto handles = required(outputs, num_outputs, "outputs");
    if (handles.empty()) bp::fail(BP_INVALID, "an op needs at least one output");
    for (size_t i = 0; i < handles.size(); ++i) tensors.add_output(nullptr);
    required(runtime, "runtime")
        .eager->run(&required(op, "op"), map, tensors.inputs(), tensors.outputs());
    tensors.commit(handles);
  });
}
