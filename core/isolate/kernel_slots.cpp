#include "isolate/kernel_slots.hpp"

#include "isolate/graph_form.hpp"
#include "isolate/remote_plugin.hpp"
#include "isolate/remote_queue.hpp"
#include "isolate/services.hpp"

namespace bp::isolate {
namespace {

/// bp_kernel.data has the generation above the number, so a proposal needs no memory.
constexpr unsigned kNumberBits = 32;
/// No device has so much, and sums of such sizes cannot overflow.
constexpr uint64_t kMostScratch = uint64_t{1} << 44U;

uint32_t kernel_number(const bp_call& call, uint64_t generation) {
  const uint64_t made_in = to_handle(call.data) >> kNumberBits;
  if (made_in != 0 && made_in != generation)
    fail(BP_UNAVAILABLE, "the plugin's process ended while the model was being planned");
  return static_cast<uint32_t>(to_handle(call.data));
}

void put_values(Message& message, const bp_call& call) {
  const bool host_memory = (call.device_info->traits & BP_DEVICE_HOST_MEMORY) != 0;
  message.put(call.graph->num_values);
  for (const bp_value* value : std::span(call.graph->values, call.graph->num_values)) {
    put_type(message, *value);
    if (value->buffer != nullptr && (host_memory || (value->flags & BP_VALUE_HOST) != 0)) {
      put_host_bytes(message, first_byte(*value), extent(*value));
    } else {
      message.put(Where::handle, to_handle(value->buffer), value->offset);
    }
  }
}

/// Adds the values to a request, and makes it with the call's services.
void request(const RemotePlugin::Started& process, Message& message, const bp_call& call,
             const char* doing, std::function<void(Reader&)> read = {}) {
  put_values(message, call);
  Services services(call, [&](uint32_t number, uint64_t slots) {
    return remote_kernel(process.generation, number, slots);
  });
  const auto when = [&](size_t /*begun*/) {
    return concat("while ", doing, " ", name_nodes({call.graph->nodes, call.graph->num_nodes}));
  };
  process.child->request(message,
                         {when, std::move(read), std::bind_front(&Services::serve, &services)});
}

bp_status plan(const bp_call* call, Pass pass, const char* doing) {
  return as_status([&] {
    RemotePlugin& plugin = remote_plugin(call->instance);
    const RemotePlugin::Started process = plugin.running();
    Message message(Kind::plan);
    message.put(pass, kernel_number(*call, process.generation));
    plugin.put_device(message, *call->device_info);
    put_nodes(message, *call->graph);
    request(process, message, *call, doing);
  });
}

bp_status check(const bp_call* call) { return plan(call, Pass::check, "checking"); }

bp_status prepare(const bp_call* call, void** prepared) {
  return as_status([&] {
    const RemoteDevice& device = remote(call->device);
    auto state = std::make_unique<RemoteState>();
    state->nodes = call->graph->nodes;
    state->name = name_nodes({call->graph->nodes, call->graph->num_nodes});
    Message message(Kind::prepare);
    message.put(device.handle, kernel_number(*call, device.generation));
    put_nodes(message, *call->graph);
    request({device.child, device.generation}, message, *call, "preparing",
            [&](Reader& results) { state->handle = results.word(); });
    *prepared = state.release();
  });
}

bp_status specialize(const bp_call* call, void** specialized, size_t* scratch_bytes) {
  return as_status([&] {
    const RemoteDevice& device = remote(call->device);
    auto state = std::make_unique<RemoteState>();
    Message message(Kind::specialize);
    message.put(static_cast<const RemoteState*>(call->prepared)->handle);
    request({device.child, device.generation}, message, *call, "specializing",
            [&](Reader& results) {
              state->handle = results.word();
              state->scratch_bytes = results.word();
            });
    if (state->scratch_bytes > kMostScratch) {
      device.child->release(Kind::release, {state->handle}, "while releasing a kernel");
      fail(BP_OUT_OF_MEMORY, "no memory can hold its scratch of ", byte_size(state->scratch_bytes));
    }
    *scratch_bytes = state->scratch_bytes;
    *specialized = state.release();
  });
}

bp_status run(const bp_call* call) {
  return as_status([&] { static_cast<RemoteQueue*>(call->queue)->run(*call); });
}

void release(void* device, void* handle) {
  const std::unique_ptr<RemoteState> state(static_cast<RemoteState*>(handle));
  if (state->handle == 0) return;
  remote(device).child->release(Kind::release, {state->handle}, "while releasing a kernel");
}

}  // namespace

bp_kernel remote_kernel(uint64_t generation, uint32_t number, uint64_t slots) {
  // It always prepares, to give the child the nodes.
  return {.size = sizeof(bp_kernel),
          .run = run,
          .check = (slots & kCheck) != 0 ? check : nullptr,
          .prepare = prepare,
          .specialize = (slots & kSpecialize) != 0 ? specialize : nullptr,
          .release = release,
          .data = from_handle((generation << kNumberBits) | number)};
}

bp_status remote_infer(const bp_call* call) {
  return plan(call, Pass::infer, "working out the shapes of");
}

bp_status remote_group(const bp_call* call) { return plan(call, Pass::group, "grouping"); }

bp_status remote_claim(const bp_call* call) { return plan(call, Pass::claim, "making claims on"); }

}  // namespace bp::isolate
