// Plans, and what devices declare: the calls that open no device.
#include <backplane/graph.h>

#include "api/boundary.hpp"
#include "api/handles.hpp"
#include "api/model.hpp"
#include "exec/program.hpp"
#include "report/report.hpp"
#include "report/target_file.hpp"
#include "route/match.hpp"

using bp::guard;
using bp::required;

namespace {

bp::Target target_named(const bp_runtime* handle, const char* name) {
  bp::Runtime& runtime = *required(handle, "runtime").runtime;
  const std::string_view wanted = name == nullptr ? "cpu" : name;
  const std::optional<bp::Target> target = runtime.target(wanted);
  // With no such plugin, asking for the device gives the error that says why.
  return target ? *target : runtime.device(wanted)->target();
}

}  // namespace

bp_status bp_plan_create(const bp_runtime* runtime, const bp_model* model, const char* target,
                         const bp_option* options, size_t num_options, bp_plan** plan) {
  return guard([&] {
    bp_plan*& result = required(plan, "plan");
    bp::Runtime& owner = *required(runtime, "runtime").runtime;
    const auto& parsed = required(model, "model").model;
    const bp::Options all = bp::plan_options(owner, bp::to_options(options, num_options));
    std::vector<bp::DevicePtr> devices;
    result = new bp_plan{bp::first_plan(target == nullptr
                                            ? bp::request_plan(owner, parsed, all, false, devices)
                                            : bp::request_plan(owner, parsed, all, target))};
  });
}

bp_status bp_plan_report(const bp_plan* plan, bp_format format, char** text) {
  return guard([&] {
    constexpr std::array kWriters{bp::plan_summary, bp::plan_json, bp::plan_nodes, bp::plan_dot};
    char*& result = required(text, "text");
    if (format < 0 || format >= std::ssize(kWriters))
      bp::fail(BP_INVALID, format, " is not a bp_format");
    result = bp::to_text(kWriters.at(format)(*required(plan, "plan").plan));
  });
}

size_t bp_plan_num_nodes(const bp_plan* plan) {
  return plan == nullptr ? 0 : plan->plan->model->nodes.size();
}

bp_status bp_plan_get_node(const bp_plan* plan, size_t index, bp_plan_node* node) {
  return guard([&] {
    const std::lock_guard lock(required(plan, "plan").mutex);
    if (!plan->explanation) plan->explanation = bp::explain(*plan->plan);
    const auto& nodes = plan->explanation->nodes;
    if (index >= nodes.size()) {
      bp::fail(BP_INVALID, "the plan has only ", bp::counted(nodes.size(), "node"));
    }
    const bp::Explanation::NodeEntry& entry = nodes[index];
    bp::fill_sized(node, {0, entry.node->name.c_str(), entry.node->op.c_str(), entry.device.c_str(),
                          entry.dtype.c_str(), bp::name(entry.how), entry.reason.c_str(),
                          entry.fused_into.c_str(), entry.ran_as.c_str()});
  });
}

void bp_plan_release(bp_plan* plan) { delete plan; }

bp_status bp_device_ops(const bp_runtime* runtime, const char* name, bp_format format,
                        char** text) {
  return guard([&] {
    char*& result = required(text, "text");
    if (format != BP_FORMAT_SUMMARY && format != BP_FORMAT_JSON)
      bp::fail(BP_INVALID, "an op table comes as a summary or as JSON");
    const bp::Target target = target_named(runtime, name);
    result =
        bp::to_text(format == BP_FORMAT_JSON ? bp::target_json(target) : bp::ops_table(target));
  });
}

bp_status bp_device_supports(const bp_runtime* runtime, const char* name, const char* op,
                             const bp_dtype* dtypes, size_t num_dtypes, int* supported) {
  return guard([&] {
    int& result = required(supported, "supported");
    std::vector<bp::DType> list;
    for (const bp_dtype number : required(dtypes, num_dtypes, "dtypes")) {
      const std::optional<bp::DType> dtype = bp::dtype_from_number(number);
      if (!dtype) bp::fail(BP_INVALID, number, " is not a dtype");
      list.push_back(*dtype);
    }
    result = bp::supports(target_named(runtime, name), &required(op, "op"), list) ? 1 : 0;
  });
}
