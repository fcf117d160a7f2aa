#include "isolate/device_slots.hpp"

#include "isolate/remote_plugin.hpp"
#include "isolate/remote_queue.hpp"

namespace bp::isolate {
namespace {

RemoteQueue& queue_at(void* queue) { return *static_cast<RemoteQueue*>(queue); }

bp_status enumerate(void* instance, const bp_device_info* const** devices, size_t* count) {
  const std::span listed = remote_plugin(instance).enumerate();
  *devices = listed.data();
  *count = listed.size();
  return BP_OK;
}

bp_status open_device(void* instance, const bp_device_info* info, void** device) {
  return as_status([&] {
    RemotePlugin& plugin = remote_plugin(instance);
    const auto [child, generation] = plugin.running();
    auto made = std::make_unique<RemoteDevice>(RemoteDevice{child, generation});
    made->host_memory = (info->traits & BP_DEVICE_HOST_MEMORY) != 0 || !plugin.has(kMemory);
    made->concurrent = (info->traits & BP_DEVICE_CONCURRENT) != 0;
    made->has_queues = plugin.has(kQueues);
    Message message(Kind::open);
    plugin.put_device(message, *info);
    made->handle = child->request_word(message, "while opening a device");
    *device = made.release();
  });
}

void close_device(void* handle) {
  const std::unique_ptr<RemoteDevice> device(&remote(handle));
  device->child->release(Kind::close, {device->handle}, "while closing a device");
}

bp_status alloc(void* handle, size_t bytes, void** buffer) {
  return as_status([&] {
    const RemoteDevice& device = remote(handle);
    *buffer = from_handle(device.child->request_word(Message(Kind::alloc).put(device.handle, bytes),
                                                     "while allocating memory"));
  });
}

void free_buffer(void* handle, void* buffer) {
  const RemoteDevice& device = remote(handle);
  device.child->release(Kind::free, {device.handle, to_handle(buffer)}, "while freeing memory");
}

bp_status copy(void* /*device*/, void* queue, const bp_address* to, const bp_address* from,
               size_t bytes) {
  return as_status([&] { queue_at(queue).copy(*to, *from, bytes); });
}

bp_status available(void* handle, uint64_t* bytes) {
  return as_status([&] {
    const RemoteDevice& device = remote(handle);
    const uint64_t told = device.child->request_word(Message(Kind::available).put(device.handle),
                                                     "while measuring its memory");
    *bytes = std::min<uint64_t>(told, INT64_MAX);
  });
}

bp_status create_queue(void* device, void* native, void** queue) {
  return as_status([&] {
    if (native != nullptr)
      fail(BP_UNSUPPORTED, "an isolated plugin cannot use a stream of the application's");
    *queue = new RemoteQueue(remote(device));
  });
}

void destroy_queue(void* /*device*/, void* queue) { delete &queue_at(queue); }

bp_status record(void* /*device*/, void* queue, void** event) {
  return as_status([&] { *event = queue_at(queue).record().release(); });
}

bp_status wait(void* device, void* queue, void* handle) {
  const auto& event = *static_cast<RemoteEvent*>(handle);
  if (queue != nullptr) return as_status([&] { queue_at(queue).wait(event); });
  if (!event.handle) return BP_OK;
  const bp_status status = as_status([&] {
    const auto when = [&](size_t /*begun*/) { return while_queued(event.latest); };
    event.child->request(Message(Kind::await_event).put(remote(device).handle, *event.handle),
                         {when});
  });
  event.staging->deliver(event.stretch, status == BP_OK);
  return status;
}

void release_event(void* device, void* handle) {
  const std::unique_ptr<RemoteEvent> event(static_cast<RemoteEvent*>(handle));
  if (!event->handle) return;
  event->child->release(Kind::release_event, {remote(device).handle, *event->handle},
                        "while releasing an event");
}

bp_status begin_capture(void* /*device*/, void* queue) {
  return as_status([&] { queue_at(queue).begin_capture(); });
}

bp_status end_capture(void* /*device*/, void* queue, void** recording) {
  return as_status([&] { *recording = from_handle(queue_at(queue).end_capture()); });
}

bp_status replay(void* /*device*/, void* queue, void* recording) {
  return as_status([&] { queue_at(queue).replay(to_handle(recording)); });
}

void release_recording(void* handle, void* recording) {
  const RemoteDevice& device = remote(handle);
  device.child->release(Kind::release_recording, {device.handle, to_handle(recording)},
                        "while releasing a recording");
}

}  // namespace

const bp_devices kDeviceSlots{sizeof(bp_devices), enumerate, open_device, close_device, nullptr};
const bp_memory kMemorySlots{sizeof(bp_memory), alloc,   free_buffer, copy,
                             available,         nullptr, nullptr,     nullptr};
const bp_queues kQueueSlots{sizeof(bp_queues), create_queue, destroy_queue, record, wait,
                            release_event};
const bp_capture kCaptureSlots{sizeof(bp_capture), begin_capture, end_capture, replay,
                               release_recording};

}  // namespace bp::isolate
