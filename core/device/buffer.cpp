// The parts of memory.hpp that are not the pool.
#include <algorithm>

#include "base/plugin_call.hpp"
#include "device/memory.hpp"
#include "loader/plugin.hpp"

namespace bp {

Buffer::Buffer(DevicePtr device, void* data, size_t offset, size_t size,
               std::shared_ptr<const void> owner)
    : device_(std::move(device)),
      data_(data),
      offset_(offset),
      size_(size),
      owner_(std::move(owner)) {}

Buffer::~Buffer() {
  try {
    if (pending_) pending_->wait();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): failed work is over too.
  }
  if (pool_) pool_->give_back({data_, capacity_});
}

EventPtr Buffer::pending() const {
  if (!has_pending_) return nullptr;
  const std::lock_guard lock(pending_mutex_);
  return pending_;
}

void Buffer::set_pending(EventPtr event) {
  if (!event && !has_pending_) return;
  const std::lock_guard lock(pending_mutex_);
  has_pending_ = event != nullptr;
  pending_.swap(event);
}

void Buffer::wait() const {
  if (const EventPtr event = pending()) event->wait();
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
