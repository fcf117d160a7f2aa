#include "reference.hpp"

extern "C" bp_status bp_reference_create(const bp_host* host, const bp_plugin** plugin);

namespace sim {
namespace {

/// Of the call that this thread is in. Queued work runs on threads where the core would not look.
thread_local std::string* failure = nullptr;

bp_status keep_failure(const bp_host* /*host*/, bp_status status, const char* message) try {
  if (*message != '\0') *failure = message;
  return status;
} catch (const std::bad_alloc&) {
  return status;
}

template <class Body>
void require(const Body& body) {
  std::string message;
  failure = &message;
  const bp_status status = body();
  failure = nullptr;
  if (status != BP_OK) throw bp::Error(status, message);
}

}  // namespace

// Only the services that reference's kernels use.
Reference::Reference(bp::Host host) {
  host_.size = sizeof host_;
  host_.core = const_cast<bp_host*>(host.raw());
  host_.fail = keep_failure;
  host_.parallel_for = [](const bp_host* own, size_t count, auto body, void* user) {
    const auto* core = static_cast<const bp_host*>(own->core);
    core->parallel_for(core, count, body, user);
  };
  host_.output = [](const bp_call* call, int32_t value, bp_dtype, int32_t rank, auto shape) {
    const auto& set_output = *static_cast<SetOutput*>(call->core);
    return bp::Call(call).host().guard([&] { set_output(value, bp::Shape(shape, shape + rank)); });
  };
  require([&] { return bp_reference_create(&host_, &plugin_); });
}

void Reference::call(const bp_op& row, Stage stage, const bp_graph& graph,
                     SetOutput set_output) const {
  bp_call call{};
  call.size = sizeof call;
  call.graph = &graph;
  call.instance = plugin_->instance;
  call.data = row.kernel->data;
  call.core = &set_output;
  require([&] { return stage(&call); });
}

}  // namespace sim
