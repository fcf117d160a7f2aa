// Any bytes as a model, through shape inference, the rewrites and the planner. Only an Error may
// come of it.
#include "graph/op_table.hpp"
#include "input.hpp"
#include "onnx/reader.hpp"
#include "report/report.hpp"

namespace {

/// A host that has every op, or an f32 device with its own memory that lacks enough of them for
/// nodes to be widened, decomposed, rerouted and given the channels-last form.
bp::Target make_target(bool host) {
  auto declarations = std::make_shared<bp::Declarations>();
  declarations->plugin = host ? "host" : "partial";
  bp::Target target{declarations->plugin + ":0", {}, declarations};
  target.info.size = sizeof target.info;
  target.info.traits = host ? BP_DEVICE_HOST_MEMORY : 0;
  target.info.dtypes = host ? bp::kAnyDType : bit(bp::DType::f32) | bit(bp::DType::i64);
  for (const bp::OpDef& def : bp::op_table()) {
    const bool simple = def.is(bp::kMovement | bp::kSpatial) || def.name.size() <= 4 ||
                        def.name == "MatMul" || def.name.starts_with("Reduce");
    if (!host && !simple) continue;
    bp_op& row = declarations->ops[def.name].emplace_back();
    row.size = sizeof row;
    row.name = def.name.c_str();
    row.version = BP_OPSET;
    row.flags = !host && def.is(bp::kSpatial) ? BP_OP_CHANNELS_LAST : 0;
    row.num_dtypes = def.variables.size();
    row.dtypes = def.variables.data();
  }
  return target;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const std::vector<bp::Target> targets{make_target(false), make_target(true)};
  try {
    bp::PlanRequest request;
    request.model = std::make_shared<bp::Model>(bp::parse_model({data, size, nullptr}, "", {}));
    for (const bp::Value& value : request.model->graph.values) {
      if (value.data) touch(*value.data);
    }
    request.targets = targets;
    request.listed = targets.size();
    request.named = 1;
    bp::plan_json(*bp::make_plan(std::move(request)));
  } catch (const bp::Error&) {
    return 0;
  }
  return 0;
}
