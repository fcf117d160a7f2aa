// One thread's means of running a program, and the state that it carries between runs.
#pragma once

#include "exec/graph_runner.hpp"
#include "exec/program.hpp"

namespace bp {

struct RunArguments {
  /// In the model's order. Null only for a carried input.
  std::span<const Tensor* const> inputs;
  /// In the model's order. One with a buffer is filled, and the others are made.
  std::span<Tensor* const> outputs;
  bool keep_on_device = false;
  bool async = false;
  bool trace = false;
  const int32_t* cancel = nullptr;
};

/// The program must outlive it.
class Context {
 public:
  explicit Context(Program& program);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { streams_.abandon(); }

  void run(const RunArguments& arguments);
  void carry(size_t output, size_t input);
  void use_stream(Device& device, void* native) { streams_.use_stream(device, native); }
  /// Of the latest traced run.
  const std::optional<Trace>& trace() const { return trace_; }

 private:
  struct Carry {
    size_t output = 0;
    size_t input = 0;
    Slot state;
    Slot next;                         ///< Replaces `state` once the run has succeeded.
    std::shared_ptr<const Plan> plan;  ///< The plan whose kernels can take the state's strides.
  };
  struct Runner {
    Program::ExecutablePtr executable;
    GraphRunner main;
  };

  GraphRunner& runner_for(const Program::ExecutablePtr& executable);
  /// Starts from `fallback`, or from the first choice if that is null. Moves on as devices refuse.
  void run_from(Program::ExecutablePtr fallback, const RunArguments& arguments);
  void attempt(const Executable& executable, GraphRunner& runner, const RunArguments& arguments);
  void set_inputs(const Executable& executable, GraphRunner& runner, const RunArguments& arguments);
  void set_destinations(const Graph& graph, const RunArguments& arguments);
  void list_holders(GraphRunner& runner, const RunArguments& arguments);
  void deliver(size_t index, GraphRunner& runner, const RunArguments& arguments);
  void copy(const Buffer& to, const Tensor& from, std::string_view name,
            const RunArguments& arguments);
  void conclude(const Executable& executable, const RunArguments& arguments);
  void clean_up(GraphRunner& runner) noexcept;
  Carry* carry_of(size_t output);

  Program& program_;
  Streams streams_;
  std::list<Runner> runners_;
  std::vector<Carry> carries_;
  std::optional<Trace> trace_;
  // Kept between runs, so that a repeated run allocates nothing.
  std::vector<const Tensor*> inputs_;
  std::vector<Destination> destinations_;
  std::vector<Tensor> results_;
  /// Sorted: each output's buffer with its index, or with -1 if it is the caller's.
  std::vector<std::pair<const Buffer*, ptrdiff_t>> holders_;
};

}  // namespace bp
