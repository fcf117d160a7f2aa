// The parts of memory.hpp that are not the pool.
#include <algorithm>

#include "abi/plugin.hpp"
#include "abi/plugin_call.hpp"
#include "device/memory.hpp"

namespace bp {
namespace {

/// Guards the events of all buffers. Never destroyed, because a host's threads may use it at exit.
LeafMutex& events_mutex() {
  static auto* const mutex = new LeafMutex;
  return *mutex;
}

}  // namespace

Buffer::Buffer(DevicePtr device, void* data, size_t offset, size_t size,
               std::shared_ptr<const void> owner)
    : device_(std::move(device)),
      data_(data),
      offset_(offset),
      size_(size),
      owner_(std::move(owner)) {}

Buffer::~Buffer() {
  if (pending_) pending_->succeeds();
  for (const EventPtr& reader : readers_) reader->succeeds();
  if (pool_) pool_->give_back({data_, capacity_, shared_});
}

EventPtr Buffer::pending() const {
  if (!has_events_) return nullptr;
  const std::lock_guard lock(events_mutex());
  return pending_;
}

void Buffer::set_pending(EventPtr event) {
  if (!event && !has_events_) return;
  const std::lock_guard lock(events_mutex());
  has_events_ = true;
  pending_.swap(event);
}

std::vector<EventPtr> Buffer::readers() const {
  if (!has_events_) return {};
  const std::lock_guard lock(events_mutex());
  return readers_;
}

void Buffer::add_reader(const EventPtr& event) {
  if (!event) return;
  // Releasing an event calls its plugin, so the old list goes after the lock.
  std::vector<EventPtr> readers{event};
  const std::lock_guard lock(events_mutex());
  std::ranges::copy_if(readers_, std::back_inserter(readers), [&](const EventPtr& reader) {
    return !reader->settled() && (reader->queue() != event->queue() || event->queue() == 0);
  });
  has_events_ = true;
  readers_.swap(readers);
}

void Buffer::wait() const {
  for (const EventPtr& reader : readers()) reader->succeeds();
  if (const EventPtr writer = pending()) writer->wait();
}

void Buffer::wait_until_unused() const {
  for (const EventPtr& reader : readers()) reader->succeeds();
  if (const EventPtr writer = pending()) writer->succeeds();
}

BufferPtr wrap_host(void* data, size_t bytes, std::shared_ptr<const void> owner) {
  return std::make_shared<Buffer>(nullptr, data, 0, bytes, std::move(owner));
}

BufferPtr adopt_buffer(const DevicePtr& device, void* data, size_t offset, size_t bytes,
                       std::shared_ptr<const void> owner) {
  if (!device || device->target().host_memory()) {
    return wrap_host(static_cast<char*>(data) + offset, bytes, std::move(owner));
  }
  const auto adopt = device->plugin().memory().adopt;
  if (adopt == nullptr) fail(BP_UNSUPPORTED, device->name(), " cannot use an application's buffer");
  void* handle = device->handle();
  if (bytes > 0) {
    const auto lock = device->serialize();
    check_status(adopt(handle, data, offset + bytes), device->name(), " refuses the buffer");
  }
  return std::make_shared<Buffer>(device, data, offset, bytes, std::move(owner));
}

void copy_now(const Address& to, const Address& from, size_t bytes) {
  if (bytes == 0) return;
  if (to.device == nullptr && from.device == nullptr) return copy_on_host(to, from, bytes);
  if (to.device == nullptr) return from.device->copy_now(to, from, bytes);
  if (from.device == nullptr || &from.device->plugin() == &to.device->plugin()) {
    return to.device->copy_now(to, from, bytes);
  }
  const BufferPtr between = allocate_host(bytes);
  from.device->copy_now(between->address(), from, bytes);
  to.device->copy_now(to, between->address(), bytes);
}

}  // namespace bp
