// One context's state for running one graph: its slots, and its schedules by shape.
#pragma once

#include "exec/playback.hpp"

namespace bp {

class GraphRunner;

/// Has a runner once the body has had to run.
struct BodyRunner {
  const Body* body;
  std::unique_ptr<GraphRunner> runner;

  const GraphPlan& plan() const { return *body->plan; }
  GraphRunner& get(const Run& run);
};

class GraphRunner {
 public:
  explicit GraphRunner(const PreparedGraph& graph);

  Slot& input(size_t index) { return slots_[graph().inputs[index]]; }
  Slot& output(size_t index) { return slots_[graph().outputs[index]]; }
  const PreparedGraph& prepared() const { return *prepared_; }
  const Graph& graph() const { return prepared_->plan->graph; }

  /// Computes the outputs from the inputs, both in their slots.
  void run(const Run& run, std::span<const Destination> destinations = {});
  /// Empties the slots, keeping their buffers until the queued work is done.
  void retire(Streams& streams);
  /// Empties everything at once, after a failure and Streams::abandon.
  void reset() noexcept;
  /// Between runs, drops the schedules for large values that no run has used since `run_number`.
  void drop_stale(uint64_t run_number, ScheduleBudget& budget, Streams& streams);

 private:
  struct Cached {
    std::vector<int64_t> key;
    Schedule schedule;
    std::exception_ptr refusal;
    size_t bytes = 0;
    uint64_t last_run = 0;
  };

  Schedule& schedule_for(size_t segment, const Run& run);
  void make_key(const PreparedSegment& segment, const Run& run);
  void add_schedule(size_t segment, const Run& run);
  void run_control(const PreparedSegment& segment, const Run& run);

  const PreparedGraph* prepared_;
  std::vector<Slot> slots_;
  std::vector<ValueId> used_slots_;
  /// For each segment. The most recently used comes first.
  std::vector<std::list<Cached>> caches_;
  std::map<int32_t, std::vector<BodyRunner>> bodies_;
  uint64_t run_number_ = 0;
  uint64_t calls_ = 0;  ///< In that run.
  std::vector<int64_t> key_;
  std::vector<Tensor> elements_;
};

/// Lets go of a slot's buffers once the queued work is done.
void retire(Slot& slot, Streams& streams);

}  // namespace bp
