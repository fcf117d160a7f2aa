#include "device/queue.hpp"

#include <cstring>

#include "abi/plugin.hpp"
#include "abi/plugin_call.hpp"

namespace bp {
namespace {

bp_address to_abi(const Address& address) {
  return {sizeof(bp_address), address.device == nullptr ? nullptr : address.device->handle(),
          address.buffer, address.offset};
}

uint64_t new_queue_id() {
  static std::atomic<uint64_t> last;
  return ++last;
}

}  // namespace

void copy_on_host(const Address& to, const Address& from, size_t bytes) {
  if (bytes == 0) return;
  std::memmove(static_cast<char*>(to.buffer) + to.offset,
               static_cast<const char*>(from.buffer) + from.offset, bytes);
}

Event::~Event() {
  if (!recorded_ || device_->lost_to_fork()) return;
  const auto lock = device_->serialize();
  device_->plugin().queues().release(device_->handle(), handle_);
}

void Event::settle() const {
  if (settled_) return;
  // First, because it throws in a forked child, where the lock may be held for ever.
  void* device = device_->handle();
  std::vector<EventPtr> sources;
  const std::lock_guard lock(settling_);
  if (settled_) return;
  try {
    check_status(device_->plugin().queues().wait(device, nullptr, handle_), "work on ",
                 device_->name(), " failed");
  } catch (const Error& error) {
    message_ = error.what();
    status_ = error.status();
  }
  for (const EventPtr& source : sources_) {
    source->settle();
    if (status_ != BP_OK || source->status_ == BP_OK) continue;
    message_ = source->message_;
    status_ = source->status_;
  }
  sources.swap(sources_);
  settled_ = true;
}

void Event::wait() const {
  settle();
  if (status_ == BP_OK) return;
  reported_ = true;
  fail(status_, message_);
}

bool Event::succeeds() const noexcept {
  try {
    settle();
    return status_ == BP_OK;
  } catch (const std::exception&) {
    return false;
  }
}

Queue::Queue(DevicePtr device, void* native) : device_(std::move(device)), id_(new_queue_id()) {
  void* opened = device_->handle();
  if (synchronous()) {
    if (native != nullptr) fail(BP_UNSUPPORTED, device_->name(), " has no streams");
    return;
  }
  const auto lock = device_->serialize();
  check_status(device_->plugin().queues().create(opened, native, &handle_), device_->name(),
               " cannot make a queue");
}

Queue::~Queue() {
  if (synchronous() || device_->lost_to_fork()) return;
  drain();
  const auto lock = device_->serialize();
  device_->plugin().queues().destroy(device_->handle(), handle_);
}

bool Queue::synchronous() const { return device_->plugin().queues().size == 0; }

EventPtr Queue::record(std::vector<EventPtr> sources) {
  if (synchronous()) return nullptr;
  auto event = std::make_shared<Event>(device_, id_, std::move(sources));
  const auto lock = device_->serialize();
  check_status(device_->plugin().queues().record(device_->handle(), handle_, &event->handle_),
               device_->name(), " cannot record an event");
  event->recorded_ = true;
  return event;
}

void Queue::wait(const EventPtr& event) {
  if (!event) return;
  if (&event->device_->plugin() != &device_->plugin()) return event->wait();
  const auto lock = device_->serialize();
  check_status(device_->plugin().queues().wait(device_->handle(), handle_, event->handle_),
               device_->name(), " cannot wait for ", event->device_->name());
}

bp_status Queue::drain() {
  const bp_queues& queues = device_->plugin().queues();
  void* device = device_->handle();
  if (const Proxy* proxy = device_->plugin().proxy()) return proxy->finish(handle_);
  void* event = nullptr;
  {
    const auto lock = device_->serialize();
    const bp_status status = queues.record(device, handle_, &event);
    if (status != BP_OK) return status;
  }
  const bp_status status = queues.wait(device, nullptr, event);
  const auto lock = device_->serialize();
  queues.release(device, event);
  return status;
}

void Queue::finish() {
  if (!synchronous()) check_status(drain(), "work on ", device_->name(), " failed");
}

void Queue::copy(const Address& to, const Address& from, size_t bytes) {
  if (bytes == 0) return;
  if (to.device == nullptr && from.device == nullptr) {
    finish();
    return copy_on_host(to, from, bytes);
  }
  const bp_address destination = to_abi(to);
  const bp_address source = to_abi(from);
  const auto lock = device_->serialize();
  check_status(
      device_->plugin().memory().copy(device_->handle(), handle_, &destination, &source, bytes),
      "a copy on ", device_->name(), " failed");
}

}  // namespace bp
