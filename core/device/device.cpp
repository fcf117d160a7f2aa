#include "device/device.hpp"

#include "abi/plugin.hpp"
#include "abi/plugin_call.hpp"
#include "device/memory.hpp"

namespace bp {

Device::Device(std::shared_ptr<Plugin> plugin, const ListedDevice& listed, size_t number,
               std::shared_ptr<Memory> host_memory)
    : plugin_(std::move(plugin)),
      listed_(listed.original),
      target_{concat(plugin_->name(), ":", number), listed.info, plugin_->declarations()},
      host_memory_(std::move(host_memory)) {
  if (target_.host_memory()) return;
  own_memory_ = std::make_unique<Memory>(Memory::Kind::device, this);
  if (plugin_->memory().alloc_pinned != nullptr) {
    pinned_memory_ = std::make_unique<Memory>(Memory::Kind::pinned, this);
  }
}

Device::~Device() {
  copy_queue_.reset();
  pinned_memory_.reset();
  own_memory_.reset();
  if (lost_to_fork()) {
    plugin_->abandon();
  } else if (open_ && listed_ != nullptr) {
    plugin_->devices().close(handle_);
  }
}

void* Device::handle() {
  if (!open_.load(std::memory_order_acquire)) open();
  if (lost_to_fork()) {
    fail(BP_UNAVAILABLE, name(), " was started before this process forked, and cannot be used in ",
         "the child; fork before using it, or start a new process");
  }
  return handle_;
}

void Device::open() {
  const std::lock_guard lock(calls_);
  if (open_) return;
  if (listed_ != nullptr) {
    const bp_status status =
        plugin_->devices().open(target_.declarations->instance, listed_, &handle_);
    if (status != BP_OK) {
      fail(status == BP_OUT_OF_MEMORY ? status : BP_UNAVAILABLE, name(),
           " cannot start: ", take_plugin_message());
    }
  }
  opened_at_depth_ = fork_depth();
  open_ = true;
}

bool Device::lost_to_fork() const noexcept {
  return !target_.host_memory() && open_ && opened_at_depth_ != fork_depth();
}

std::string Device::loss() const {
  return isolated() && open_ ? plugin_->proxy()->loss(handle_) : "";
}

bool Device::isolated() const { return plugin_->proxy() != nullptr; }

std::unique_lock<std::recursive_mutex> Device::serialize() {
  if ((target_.info.traits & BP_DEVICE_CONCURRENT) != 0) return {};
  return std::unique_lock<std::recursive_mutex>(calls_);
}

std::shared_ptr<Memory> Device::memory() {
  if (!own_memory_) return host_memory_;
  return {shared_from_this(), own_memory_.get()};
}

std::shared_ptr<Memory> Device::pinned_memory() {
  if (!pinned_memory_) return nullptr;
  return {shared_from_this(), pinned_memory_.get()};
}

void Device::copy_now(const Address& to, const Address& from, size_t bytes) {
  const std::lock_guard lock(copying_);
  // The queue is a member, so its pointer to the device must own nothing.
  if (!copy_queue_) copy_queue_ = std::make_unique<Queue>(DevicePtr(DevicePtr(), this));
  try {
    copy_queue_->copy(to, from, bytes);
    copy_queue_->finish();
  } catch (...) {
    copy_queue_.reset();  // A queue may stay failed.
    throw;
  }
}

const bp_capture* Device::capture() const {
  return plugin_->capture().size == 0 ? nullptr : &plugin_->capture();
}

const bp_ranges* Device::ranges() const {
  return plugin_->ranges().size == 0 ? nullptr : &plugin_->ranges();
}

}  // namespace bp
