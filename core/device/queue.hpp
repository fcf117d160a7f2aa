// Ordering the work of a device.
#pragma once

#include <vector>

#include "device/device.hpp"

namespace bp {

class Event;
/// Null stands for an event that has already passed.
using EventPtr = std::shared_ptr<const Event>;

/// A point in a queue. It remembers how the work before it ended. Thread-safe.
class Event {
 public:
  Event(DevicePtr device, uint64_t queue, std::vector<EventPtr> sources)
      : device_(std::move(device)), queue_(queue), sources_(std::move(sources)) {}
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event();

  /// Blocks until the work before it is done, and throws if that work or a source's failed.
  void wait() const;
  /// The same, but returns false instead of throwing.
  bool succeeds() const noexcept;
  /// Whether a wait has seen it pass, so that another returns at once.
  bool settled() const { return settled_; }
  /// Whether `wait` has thrown its failure.
  bool reported() const { return reported_; }
  /// The id of its queue; 0 for a stream of the application's.
  uint64_t queue() const { return queue_; }

 private:
  friend class ForeignStream;
  friend class Queue;
  void settle() const;

  DevicePtr device_;
  uint64_t queue_;
  void* handle_ = nullptr;
  bool recorded_ = false;
  mutable std::atomic<bool> settled_ = false;
  mutable std::atomic<bool> reported_ = false;
  mutable std::mutex settling_;  ///< Guards the rest, which is fixed once the event is settled.
  mutable std::vector<EventPtr> sources_;
  mutable bp_status status_ = BP_OK;
  mutable std::string message_;
};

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
  /// No other queue of the process has it.
  uint64_t id() const { return id_; }
  /// `sources` are the events of the work whose results this queue's work has read.
  EventPtr record(std::vector<EventPtr> sources = {});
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
  uint64_t id_;
  void* handle_ = nullptr;
};

}  // namespace bp
