// The streams of other libraries in the process, which a plugin reaches through bp_exchange.
#pragma once

#include "device/queue.hpp"

namespace bp {

/// Borrows a stream of a device whose plugin has the extension.
class ForeignStream {
 public:
  /// Whether the device has such streams. Null is host memory, which has none.
  static bool exist_on(const DevicePtr& device);

  /// `number` is as bp_exchange has it: 0 is the default stream.
  ForeignStream(DevicePtr device, intptr_t number) : device_(std::move(device)), number_(number) {}

  EventPtr record() const;
  /// Later work on the stream waits for the event: on the device if it can, else by blocking.
  void wait(const EventPtr& event) const;

 private:
  DevicePtr device_;
  intptr_t number_;
};

/// While it lives, the device is current on this thread, for a producer that hands a tensor over.
class Handover {
 public:
  explicit Handover(DevicePtr device);
  Handover(const Handover&) = delete;
  Handover& operator=(const Handover&) = delete;
  ~Handover();

  /// The plugin's stream, for the producer to hold back.
  intptr_t stream() const { return stream_; }

 private:
  DevicePtr device_;
  intptr_t stream_ = 0;
};

/// Blocks until no work that other libraries have queued on the device is left.
void finish_foreign_work(const DevicePtr& device) noexcept;

}  // namespace bp
