// One context's state for running one graph: its slots, and its schedules by shape.
#pragma once

#include "exec/playback.hpp"

namespace bp {

class GraphRunner {
 public:
  explicit GraphRunner(const PreparedGraph& graph);

  Slot& input(size_t index) { return slots_[graph().inputs[index]]; }
  Slot& output(size_t index) { return slots_[graph().outputs[index]]; }
  const Graph& graph() const { return prepared_->plan->graph; }

  /// Computes the outputs from the inputs, both in their slots.
  void run(const Run& run, std::span<const Destination> destinations = {});
  /// Empties the slots, keeping their buffers until the queued work is done.
  void retire(Streams& streams);
  /// Empties everything at once, after a failure and Streams::abandon.
  void reset() noexcept;

 private:
  struct Cached {
    std::vector<int64_t> key;
    Schedule schedule;
    std::exception_ptr refusal;
  };

  Schedule& schedule_for(size_t segment, const Run& run);
  void run_control(const PreparedSegment& segment, const Run& run);

  const PreparedGraph* prepared_;
  std::vector<Slot> slots_;
  std::vector<ValueId> used_slots_;
  /// For each segment. The most recently used comes first.
  std::vector<std::list<Cached>> caches_;
  std::map<int32_t, std::vector<GraphRunner>> bodies_;
  std::vector<int64_t> key_;
  std::vector<Tensor> elements_;
};

/// Lets go of a slot's buffers once the queued work is done.
void retire(Slot& slot, Streams& streams);

}  // namespace bp
