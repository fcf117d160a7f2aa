// Ordering the work of a device.
#pragma once

#include "device/device.hpp"

namespace bp {

/// A point in a queue. Thread-safe.
class Event {
 public:
  explicit Event(DevicePtr device) : device_(std::move(device)) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  /// Blocks until the work before it is done, and throws if that work failed.
  void wait() const;

 private:
  friend class Queue;
  DevicePtr device_;
  void* handle_ = nullptr;
  bool recorded_ = false;
};

/// Null stands for an event that has already passed.
using EventPtr = std::shared_ptr<const Event>;

/// One end of a copy.
struct Address {
  Device* device = nullptr;  ///< Null for host memory.
  void* buffer = nullptr;
  size_t offset = 0;
};

/// Both ends are in host memory.
void copy_on_host(const Address& to, const Address& from, size_t bytes);

/// For one thread at a time. For a plugin without queues, everything is done at once.
class Queue {
 public:
  explicit Queue(DevicePtr device, void* native = nullptr);
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  /// Waits for the queued work.
  ~Queue();

  Device& device() const { return *device_; }
  void* handle() const { return handle_; }
  EventPtr record();
  /// Later work waits for the event: on the device if the plugin is the same, else by blocking.
  void wait(const EventPtr& event);
  /// Blocks until the queue is idle, and throws if its work failed. Allocates nothing.
  void finish();
  /// Queues a copy between the host and this device, within it, or to it from a device of the same
  /// plugin.
  void copy(const Address& to, const Address& from, size_t bytes);

 private:
  bool synchronous() const;
  bp_status drain();

  DevicePtr device_;
  void* handle_ = nullptr;
};

}  // namespace bp
