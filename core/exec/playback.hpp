// Carrying out a schedule.
#pragma once

#include "exec/schedule.hpp"

namespace bp {

/// The bytes that the cached schedules of one plan may hold in one context, and those that they do.
struct ScheduleBudget {
  size_t limit = 0;
  size_t used = 0;
};

/// What all the graphs of one run share.
struct Run {
  const Executable& executable;
  Streams& streams;
  ScheduleBudget& budget;
  uint64_t number = 0;  ///< Rises with each attempt at a run on one context.
  const RunControl& control;
  Trace* trace = nullptr;

  /// Pauses for runs of a higher priority. Throws BP_CANCELLED if the caller has asked.
  void poll() const;
  /// Queues a copy between any two spaces, outside a schedule. `name` is for the trace.
  void copy(const Buffer& to, const Tensor& from, std::string_view name) const;
};

/// Reads the segment's inputs from `slots`, and leaves its outputs there. `draw` is how often this
/// run has played the segment before. After a failure, the streams must be abandoned, and then
/// `drop_buffers` called.
void play(Schedule& schedule, std::span<Slot> slots, std::span<const Destination> destinations,
          uint64_t draw, const Run& run);

/// Lets go of the buffers that a run gave the schedule.
void drop_buffers(Schedule& schedule) noexcept;

}  // namespace bp
