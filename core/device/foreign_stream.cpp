#include "device/foreign_stream.hpp"

#include "abi/plugin.hpp"
#include "abi/plugin_call.hpp"

namespace bp {

bool ForeignStream::exist_on(const DevicePtr& device) {
  return device && device->plugin().exchange().size != 0;
}

EventPtr ForeignStream::record() const {
  void* opened = device_->handle();
  auto event = std::make_shared<Event>(device_, 0, std::vector<EventPtr>());
  const auto lock = device_->serialize();
  check_status(device_->plugin().exchange().record(opened, number_, &event->handle_),
               device_->name(), " cannot follow the producer's stream");
  event->recorded_ = true;
  return event;
}

void ForeignStream::wait(const EventPtr& event) const {
  if (!event) return;
  if (&event->device_->plugin() == &device_->plugin()) {
    void* opened = device_->handle();
    const auto lock = device_->serialize();
    const bp_status status = device_->plugin().exchange().wait(opened, number_, event->handle_);
    if (status != BP_UNSUPPORTED) {
      return check_status(status, device_->name(), " cannot use 'stream' ", number_);
    }
    take_plugin_message();
  }
  event->wait();
}

Handover::Handover(DevicePtr device) : device_(std::move(device)) {
  void* opened = device_->handle();
  const auto lock = device_->serialize();
  check_status(device_->plugin().exchange().enter(opened, &stream_), device_->name(),
               " cannot take in a tensor");
}

Handover::~Handover() {
  if (device_->lost_to_fork()) return;
  const auto lock = device_->serialize();
  device_->plugin().exchange().leave(device_->handle());
}

void finish_foreign_work(const DevicePtr& device) noexcept {
  if (!ForeignStream::exist_on(device) || device->lost_to_fork()) return;
  const auto lock = device->serialize();
  // A failure is of the application's own work, and its library reports it.
  device->plugin().exchange().finish(device->handle());
}

}  // namespace bp
