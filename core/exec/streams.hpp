// One context's queues and arenas, and the order between their work and the host's.
#pragma once

#include <list>

#include "device/runtime.hpp"
#include "device/tensor.hpp"

namespace bp {

/// Thrown when a device has no memory for the values of a run.
struct DeviceFull : std::exception {
  DeviceFull(const Device* device, std::string reason)
      : device(device), reason(std::move(reason)) {}

  const Device* device;
  std::string reason;
};

/// A memory space is named by its device, or by null for the host's.
class Streams {
 public:
  /// One device's queue.
  struct Lane {
    DevicePtr device;
    std::unique_ptr<Queue> queue;
    BufferPtr arena;
    bool busy = false;
    bool uses_host = false;  ///< Its queued work reads or writes host memory.
  };

  explicit Streams(RuntimePtr runtime) : runtime_(std::move(runtime)) {}
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() { abandon(); }

  /// Valid as long as this object.
  Lane& lane(Device& device);
  void use_stream(Device& device, void* native);

  /// Throws DeviceFull for a device's memory.
  BufferPtr allocate(Device* space, size_t bytes);
  /// Grows the space's arena if need be. `peer` is a device that the host's exchanges data with.
  Address arena(Device* space, size_t bytes, Device* peer);
  /// Changes whenever an arena moves or a queue is replaced.
  uint64_t generation() const { return generation_; }

  /// Queues a copy after the work so far. Two devices must be of one plugin.
  void copy(const Address& to, const Address& from, size_t bytes);
  /// The tensor in host memory, ready to read.
  Tensor read(const Tensor& tensor);
  /// Call before the host touches memory that queued work may use.
  void before_host_work() {
    if (host_in_use_) finish_host_users(nullptr);
  }
  /// Call after running a kernel on the lane.
  void after_kernel(Lane& lane);
  /// Makes later work wait for an earlier run that still uses the buffer.
  void await(const Buffer& buffer);
  /// Lets go of a buffer once the queued work is done.
  void retire(BufferPtr& buffer);

  void finish();
  /// An event for all queued work, in place of `finish`.
  EventPtr fence();
  /// `finish`, after a failure.
  void abandon() noexcept;

 private:
  static void finish(Lane& lane);
  void finish_host_users(const Lane* except);
  bool busy() const;

  RuntimePtr runtime_;
  BufferPtr host_arena_;
  std::vector<BufferPtr> retired_;
  std::list<Lane> lanes_;
  bool host_in_use_ = false;
  uint64_t generation_ = 1;
};

}  // namespace bp
