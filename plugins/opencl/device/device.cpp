#include "device/device.hpp"

#include <functional>

namespace bp_opencl {
namespace {

using Action = std::function<void(cl_int status)>;

/// Calls `action`, perhaps on a thread of the driver, once the event has passed or failed.
void when_done(cl_event event, Action action) {
  const auto call = [](cl_event, cl_int status, void* user) {
    (*std::unique_ptr<Action>(static_cast<Action*>(user)))(status);
  };
  auto* kept = new Action(std::move(action));
  if (cl().clSetEventCallback(event, CL_COMPLETE, call, kept) == CL_SUCCESS) return;
  call(event, cl().clWaitForEvents(1, &event), kept);
}

/// An event that passes when all that is queued so far is done. The work is sent to the device.
Owned<cl_event> mark(cl_command_queue queue) {
  cl_event event = nullptr;
  check(cl().clEnqueueMarkerWithWaitList(queue, 0, nullptr, &event), "record an event");
  Owned<cl_event> owned(event);
  check(cl().clFlush(queue), "start the queued work");
  return owned;
}

/// Holds back later work on a queue of `context` until the event has passed.
void hold(const Context& context, cl_command_queue queue, cl_event event) {
  std::shared_ptr<_cl_event> mirror;
  if (query<cl_context>(cl().clGetEventInfo, event, CL_EVENT_CONTEXT) != context.raw()) {
    // A queue can wait only for events of its own context.
    mirror = create("make an event", cl().clCreateUserEvent, context.raw());
    when_done(event, [mirror](cl_int status) { cl().clSetUserEventStatus(mirror.get(), status); });
    event = mirror.get();
  }
  check(cl().clEnqueueBarrierWithWaitList(queue, 1, &event, nullptr), "wait for an event");
}

cl_mem buffer_of(const bp_address& address) { return static_cast<cl_mem>(address.buffer); }

char* pointer_of(const bp_address& address) {
  return static_cast<char*>(address.buffer) + address.offset;
}

const Context& context_of(const bp_address& address) {
  return static_cast<Device*>(static_cast<bp::Device*>(address.device))->context();
}

void upload(cl_command_queue queue, const bp_address& to, const void* from, size_t bytes,
            cl_event* done = nullptr) {
  check(cl().clEnqueueWriteBuffer(queue, buffer_of(to), CL_FALSE, to.offset, bytes, from, 0,
                                  nullptr, done),
        "copy to the device");
}

void download(cl_command_queue queue, void* to, const bp_address& from, size_t bytes,
              cl_event* done = nullptr) {
  check(cl().clEnqueueReadBuffer(queue, buffer_of(from), CL_FALSE, from.offset, bytes, to, 0,
                                 nullptr, done),
        "copy from the device");
}

/// Two contexts share no memory, so the bytes pass through the host. The caller never blocks.
void copy_from_peer(cl_command_queue queue, const bp_address& to, const bp_address& from,
                    size_t bytes) {
  const Context& source = context_of(from);
  const std::shared_ptr<char[]> staging(new char[bytes]);
  cl_event done = nullptr;
  const auto keep_staging = [&] { when_done(Owned<cl_event>(done).get(), [staging](cl_int) {}); };

  hold(source, source.outgoing(), mark(queue).get());
  download(source.outgoing(), staging.get(), from, bytes, &done);
  keep_staging();

  hold(context_of(to), queue, mark(source.outgoing()).get());
  upload(queue, to, staging.get(), bytes, &done);
  keep_staging();
}

}  // namespace

// Call::cached would not do: asking a driver for its binary is slow, and so is skipped without a
// cache, and a driver may refuse a binary, which must then be replaced.
void Device::build_kernels(const bp::Call& call) {
  if (cached_) return;
  const bp_host& core = *host().raw();
  const char* name = program_name_.c_str();
  const void* bytes = nullptr;
  size_t size = 0;
  const bp_status status =
      core.size > offsetof(bp_host, cache_put)
          ? core.cache_get(&call.raw_call(), BP_CACHE_DEVICE, name, &bytes, &size)
          : BP_UNSUPPORTED;
  if (status == BP_UNSUPPORTED) {
    context_.program();
    return;
  }
  if (status != BP_OK || !context_.load({static_cast<const char*>(bytes), size})) {
    const std::string binary = context_.binary();
    if (!binary.empty())
      core.cache_put(&call.raw_call(), BP_CACHE_DEVICE, name, binary.data(), binary.size());
  }
  cached_ = true;
}

cl_kernel Device::kernel(const char* name) {
  Owned<cl_kernel>& kernel = kernels_[name];
  if (!kernel) kernel = create("find a kernel", cl().clCreateKernel, context_.program(), name);
  return kernel.get();
}

void Device::copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) {
  auto* commands = static_cast<cl_command_queue>(queue);
  if (from.device == nullptr) return upload(commands, to, pointer_of(from), bytes);
  if (to.device == nullptr) return download(commands, pointer_of(to), from, bytes);
  if (&context_of(from) != &context_) return copy_from_peer(commands, to, from, bytes);
  if (to.buffer == from.buffer && to.offset == from.offset) return;  // OpenCL refuses an overlap.
  check(cl().clEnqueueCopyBuffer(commands, buffer_of(from), buffer_of(to), from.offset, to.offset,
                                 bytes, 0, nullptr, nullptr),
        "copy on the device");
}

void Device::adopt(void* buffer, size_t bytes) {
  auto* memory = static_cast<cl_mem>(buffer);
  if (query<cl_context>(cl().clGetMemObjectInfo, memory, CL_MEM_CONTEXT) != context_.raw()) {
    bp::invalid("the cl_mem belongs to another OpenCL context than this device's");
  }
  const auto size = query<size_t>(cl().clGetMemObjectInfo, memory, CL_MEM_SIZE);
  if (size < bytes) bp::invalid("the cl_mem has only " + std::to_string(size) + " bytes");
}

void* Device::create_queue(void* native) {
  if (native != nullptr) bp::refuse("opencl cannot use an application's queue");
  return context_.make_queue().release();
}

void Device::destroy_queue(void* queue) noexcept {
  Release()(static_cast<cl_command_queue>(queue));
}

void* Device::record(void* queue) { return mark(static_cast<cl_command_queue>(queue)).release(); }

void Device::wait(void* queue, void* event) {
  auto* awaited = static_cast<cl_event>(event);
  if (queue != nullptr) return hold(context_, static_cast<cl_command_queue>(queue), awaited);
  check(cl().clWaitForEvents(1, &awaited), "finish the queued work");
}

}  // namespace bp_opencl
