#include "child/devices.hpp"

namespace bp::isolate {

void open_device(Session& session, Reader& request, Message& reply) {
  auto device = std::make_unique<OpenDevice>();
  device->listed = session.read_device(request);
  const Plugin& plugin = session.plugin();
  if (device->listed.original != nullptr)
    check(plugin.devices().open(plugin.table().instance, device->listed.original, &device->handle));
  reply.put(to_handle(device.release()));
}

void use_device(const Plugin& plugin, Kind kind, Reader& request, Message& reply) {
  auto* device = from_handle<OpenDevice>(request.word());
  if (kind == Kind::close) {
    const std::unique_ptr<OpenDevice> closed(device);
    if (device->listed.original != nullptr) plugin.devices().close(device->handle);
    return;
  }
  if (kind == Kind::await_event)
    return check(plugin.queues().wait(device->handle, nullptr, from_handle(request.word())));
  const auto lock = device->serialize();
  void* made = nullptr;
  uint64_t bytes = 0;
  switch (kind) {
    case Kind::alloc:
      check(plugin.memory().alloc(device->handle, request.word(), &made));
      reply.put(to_handle(made));
      return;
    case Kind::available:
      check(plugin.memory().available(device->handle, &bytes));
      reply.put(bytes);
      return;
    case Kind::create_queue:
      check(plugin.queues().create(device->handle, nullptr, &made));
      reply.put(to_handle(made));
      return;
    case Kind::free: return plugin.memory().free(device->handle, from_handle(request.word()));
    case Kind::destroy_queue:
      return plugin.queues().destroy(device->handle, from_handle(request.word()));
    case Kind::release_event:
      return plugin.queues().release(device->handle, from_handle(request.word()));
    case Kind::release_recording:
      return plugin.capture().release(device->handle, from_handle(request.word()));
    default: throw Malformed();
  }
}

}  // namespace bp::isolate
