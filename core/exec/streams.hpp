// One context's queues and arenas, and the order between their work and the host's.
#pragma once

#include <list>

#include "device/runtime.hpp"
#include "device/tensor.hpp"

namespace bp {

/// Thrown when a device has no memory for the values of a run.
struct DeviceFull : std::exception {
  DeviceFull(const Device* device, size_t bytes, std::string reason)
      : device(device), bytes(bytes), reason(std::move(reason)) {}

  const Device* device;
  size_t bytes;  ///< What it was asked for.
  std::string reason;
};

/// A memory space is named by its device, or by null for the host's.
class Streams {
 public:
  /// What queued work may still use.
  using Held = std::vector<std::shared_ptr<const void>>;

  struct Arena {
    BufferPtr buffer;
    size_t needed = 0;   ///< By the latest run.
    int small_runs = 0;  ///< How many runs in a row have needed only a small part of it.
  };

  /// One device's queue.
  struct Lane {
    DevicePtr device;
    std::unique_ptr<Queue> queue;
    Arena arena;
    std::vector<EventPtr> fences;  ///< Of the runs that have returned early since it was idle.
    /// It has host memory and is isolated: its kernels run in order, when the host next waits.
    bool defers = false;
    bool busy = false;
    bool uses_host = false;  ///< Its queued work reads or writes host memory.
  };

  /// `shares` says that a device is isolated, so that the host's memory is to be shared with it.
  Streams(RuntimePtr runtime, bool shares) : runtime_(std::move(runtime)), shares_(shares) {}
  Streams(const Streams&) = delete;
  Streams& operator=(const Streams&) = delete;
  ~Streams() { abandon(); }

  /// Valid as long as this object.
  Lane& lane(Device& device);
  void use_stream(Device& device, void* native);

  /// Call before each run. Frees an arena that has long been far too large.
  void begin_run();
  /// Call before a run if the failure of an earlier one must not pass for its own.
  void wait_for_earlier_runs() {
    if (busy()) abandon();
  }
  /// Gives back the arenas that are larger than this. The queues must be idle.
  void drop_arenas(size_t larger_than);

  bool shares() const { return shares_; }
  /// Throws DeviceFull for a device's memory.
  BufferPtr allocate(Device* space, size_t bytes);
  bool caps_host() const { return runtime_->host_memory()->limit().has_value(); }
  /// Grows the space's arena if need be. `peer` is a device that the host's exchanges data with.
  Address arena(Device* space, size_t bytes, Device* peer);
  /// Changes whenever an arena moves or a queue is replaced.
  uint64_t generation() const { return generation_; }

  /// Queues a copy after the work so far. Two devices must be of one plugin.
  void copy(const Address& to, const Address& from, size_t bytes);
  /// The same between two devices, but the source goes on with its work meanwhile. That work must
  /// not write what is being read until `join_sends`.
  void send(const Address& to, const Address& from, size_t bytes);
  void join_sends();
  /// `copy` between any two spaces.
  void copy(const Buffer& to, const Tensor& from);
  /// The tensor in host memory, ready to read.
  Tensor read(const Tensor& tensor);
  /// Call before the host touches memory that queued work may use.
  void before_host_work() {
    if (host_in_use_) finish_host_users();
  }
  /// The same for a kernel, which need not wait for its own lane if that defers.
  void before_host_work(const Lane& lane) {
    if (host_in_use_) finish_host_users(lane.defers ? &lane : nullptr);
  }
  /// Call after running a kernel on the lane.
  void after_kernel(Lane& lane);
  /// Makes this run wait for the work that writes the buffer, and fail if that does.
  void await_writer(const Buffer& buffer);
  /// Makes this run fail if that earlier run of the same streams does.
  void depend_on(const EventPtr& fence);
  /// Makes later work wait for whatever still uses a buffer that it will overwrite.
  void await_users(const Buffer& buffer);
  /// Both let go of something once the queued work is done.
  void retire(BufferPtr& buffer);
  void retire(std::shared_ptr<const void> held, size_t bytes);
  /// Waits for the queues if too much has been retired.
  void limit_retired() {
    if (holds_too_much()) finish();
  }

  void finish();
  /// `finish` for the end of a run, which also reports the failure of work that it depends on.
  void finish_run();
  /// An event for all of a run's work, in place of `finish_run`. Null if there is none.
  EventPtr fence();
  /// Whether a run has returned early, and nobody has seen its work end.
  bool in_flight() const;
  /// `finish`, but leaves failures to the fences. Returns what was retired.
  Held abandon() noexcept;

 private:
  static void finish(Lane& lane);
  static void settle_fences(Lane& lane) noexcept;
  static EventPtr follow(Lane& later, Lane& earlier);
  void finish_host_users(const Lane* except = nullptr);
  bool busy() const;
  bool holds_too_much() const;
  void drop_retired();
  void age(Arena& arena);

  RuntimePtr runtime_;
  bool shares_;
  Arena host_arena_;
  Held retired_;
  size_t retired_bytes_ = 0;
  std::vector<EventPtr> sources_;  ///< The queued work of other runs that this one reads from.
  std::list<Lane> lanes_;
  std::vector<std::pair<Lane*, EventPtr>> sends_;  ///< Each one's source, and its end.
  bool host_in_use_ = false;
  uint64_t generation_ = 1;
};

}  // namespace bp
