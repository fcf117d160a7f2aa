// Carrying out a schedule.
#pragma once

#include "exec/schedule.hpp"
#include "exec/trace.hpp"

namespace bp {

/// What all the graphs of one run share.
struct Run {
  const Executable& executable;
  Streams& streams;
  const int32_t* cancel = nullptr;
  Trace* trace = nullptr;

  /// Throws BP_CANCELLED if the caller has asked.
  void poll() const;
};

/// Reads the segment's inputs from `slots`, and leaves its outputs there. After a failure, the
/// streams must be abandoned, and then `drop_buffers` called.
void play(Schedule& schedule, std::span<Slot> slots, std::span<const Destination> destinations,
          const Run& run);

/// Lets go of the buffers that a run gave the schedule.
void drop_buffers(Schedule& schedule) noexcept;

}  // namespace bp
