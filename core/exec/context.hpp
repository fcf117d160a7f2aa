// One thread's means of running a program, and the state that it carries between runs.
#pragma once

#include "exec/carried.hpp"
#include "exec/graph_runner.hpp"
#include "exec/overlaps.hpp"
#include "exec/program.hpp"

namespace bp {

struct RunArguments {
  /// One for each input port. Null only for a carried or optional input.
  std::span<const Tensor* const> inputs;
  /// In the model's order. One with a buffer is filled, and the others are made.
  std::span<Tensor* const> outputs;
  bool keep_on_device = false;
  bool async = false;
  bool trace = false;
  RunControl::Terms terms = {};  ///< But for its threads, which are the program's.
  /// The program is one of very many, so its context keeps little between runs. Not with `async`.
  bool frugal = false;
};

/// The program must outlive it.
class Context {
 public:
  explicit Context(Program& program);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { streams_.abandon(); }

  void run(const RunArguments& arguments);
  CarriedState& state() { return carried_; }
  /// See CarriedState::bind.
  void bind(size_t input, const Tensor* tensor);
  void use_stream(Device& device, void* native) { streams_.use_stream(device, native); }
  /// Of the latest traced run.
  const std::optional<Trace>& trace() const { return trace_; }
  /// Whether a run has returned early, and nobody has seen its work end.
  bool in_flight() const { return streams_.in_flight(); }
  /// Waits for such runs. Their outputs report their failures.
  void wait() { streams_.wait_for_earlier_runs(); }
  /// Frees the arenas and schedules, and touches neither the carried state nor the trace. The
  /// result may hold the application's memory, so let go of it outside any lock.
  Streams::Held trim();

 private:
  struct Runner {
    Program::ExecutablePtr executable;
    GraphRunner main;
    ScheduleBudget budget;
  };

  Runner& runner_for(const Program::ExecutablePtr& executable, const RunArguments& arguments);
  void drop_stale();
  /// Sets `inputs_` and `variant_`, but for its `untied`.
  void gather_inputs(const RunArguments& arguments);
  /// Where an input port is among the inputs of the variant's graph. Nothing if it is not fed.
  std::optional<size_t> position(size_t port) const;
  /// The same for the input that an output is carried to.
  std::optional<size_t> carried_position(size_t output) const;
  void check_outputs(const RunArguments& arguments);
  void run_checked(const RunArguments& arguments);
  /// Moves on to other plans as devices refuse.
  void run_from(Program::ExecutablePtr executable, const RunArguments& arguments);
  void attempt(Runner& runner, const RunArguments& arguments);
  void set_inputs(const Executable& executable, GraphRunner& runner);
  void set_destinations(const PreparedGraph& graph, const RunArguments& arguments);
  void list_holders(GraphRunner& runner, const RunArguments& arguments);
  void make_result(size_t index, const Slot& slot, const Run& run, const RunArguments& arguments);
  void deliver(GraphRunner& runner, const Run& run, const RunArguments& arguments);
  void conclude(const Executable& executable, const RunArguments& arguments);
  void clean_up(GraphRunner& runner) noexcept;

  Program& program_;
  Streams streams_;
  std::list<Runner> runners_;
  CarriedState carried_;
  std::optional<Trace> trace_;
  size_t threads_;
  Unties unties_;
  uint64_t attempts_ = 0;
  uint64_t last_sweep_ = 0;  ///< `attempts_` when stale schedules were last dropped.
  // Kept between runs, so that a repeated run allocates nothing.
  std::vector<const Tensor*> inputs_;  ///< Those of the variant's graph.
  Variant variant_;
  Overlaps overlaps_;
  std::vector<Destination> destinations_;
  /// The new outputs, and for a given one, what is still to be copied to it.
  std::vector<Tensor> results_;
  /// Sorted: each output's buffer with its index, or with -1 if it is the caller's.
  std::vector<std::pair<const Buffer*, ptrdiff_t>> holders_;
};

}  // namespace bp
