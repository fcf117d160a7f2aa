#include "exec/context.hpp"

#include <algorithm>

#include "abi/proxy.hpp"
#include "base/thread_pool.hpp"

namespace bp {
namespace {

constexpr size_t kCachedRunners = 4;
constexpr size_t kScheduleBytes = size_t{64} << 20U;
constexpr size_t kFrugalScheduleBytes = size_t{48} << 10U;
constexpr size_t kFrugalArenaBytes = size_t{16} << 10U;
constexpr uint64_t kRunsPerSweep = 256;

}  // namespace

Context::Context(Program& program)
    : program_(program),
      streams_(program.runtime(), program.isolated()),
      carried_(program.model(), streams_),
      threads_(option_count(program.plan()->options, "threads", 0, SIZE_MAX)),
      results_(program.model().outputs.size()) {}

void Context::bind(size_t input, const Tensor* tensor) {
  Device* space = nullptr;
  if (tensor != nullptr) {
    check_input(input_port(program_.model(), input), *tensor, *program_.runtime());
    space = tensor->buffer->device().get();
    const Program::ExecutablePtr first = program_.without_lost(program_.executable({}));
    const auto& wanted = first->main().input_spaces;
    if (input < wanted.size()) space = wanted[input].value_or(space);
  }
  carried_.bind(input, tensor, space);
}

Streams::Held Context::trim() {
  Streams::Held held = streams_.abandon();
  runners_.clear();
  streams_.drop_arenas(0);
  return held;
}

void Context::drop_stale() {
  for (auto runner = runners_.begin(); runner != runners_.end();) {
    if (program_.keeps(*runner->executable)) {
      ++runner;
      continue;
    }
    streams_.abandon();
    runner = runners_.erase(runner);
  }
  if (attempts_ < last_sweep_ + kRunsPerSweep) return;
  for (Runner& runner : runners_) runner.main.drop_stale(last_sweep_, runner.budget, streams_);
  last_sweep_ = attempts_;
}

Context::Runner& Context::runner_for(const Program::ExecutablePtr& executable,
                                     const RunArguments& arguments) {
  if (runners_.size() > 1 || attempts_ >= last_sweep_ + kRunsPerSweep) drop_stale();
  const auto found = std::ranges::find(runners_, executable, &Runner::executable);
  if (found != runners_.end()) {
    runners_.splice(runners_.begin(), runners_, found);
    return *found;
  }
  // Each further combination of fixed sizes has a plan, and perhaps one for its refusals.
  if (runners_.size() == kCachedRunners + (2 * (program_.dims().combinations() - 1))) {
    streams_.abandon();
    runners_.pop_back();
  }
  runners_.push_front({executable,
                       GraphRunner(executable->main()),
                       {arguments.frugal ? kFrugalScheduleBytes : kScheduleBytes}});
  return runners_.front();
}

void Context::run(const RunArguments& arguments) {
  RunControl::Terms terms = arguments.terms;
  terms.threads = threads_;
  const RunControl control(program_.runtime()->thread_pool().demand(), terms);
  const OnDuty on_duty({&control});
  if (!arguments.async) streams_.wait_for_earlier_runs();
  if (arguments.trace) (trace_ ? *trace_ : trace_.emplace()).start();
  streams_.begin_run();
  try {
    gather_inputs(arguments);
    check_outputs(arguments);
    run_checked(arguments);
  } catch (...) {
    carried_.roll_back();
    throw;
  }
  if (arguments.frugal) streams_.drop_arenas(kFrugalArenaBytes);
  if (arguments.trace) trace_->end_core();
}

void Context::run_checked(const RunArguments& arguments) {
  Program::ExecutablePtr tied;
  std::optional<DimClash> clash;
  try {
    tied = program_.executable(variant_);
    clash = tied->ties().find_clash(inputs_);
    if (clash) variant_.untied = unties_.choose(tied->ties(), inputs_);
    // The clash points into that plan. Otherwise the run may drop it, to make room for another.
    run_from(clash ? program_.executable(variant_) : std::move(tied), arguments);
  } catch (const Error& error) {
    if (error.status() != BP_INVALID) throw;
    if (clash) fail(BP_INVALID, clash->describe(), ": ", error.what());
    if (variant_.ranks.empty()) throw;
    const size_t input = variant_.ranks[0].first;
    const size_t required = program_.model().inputs.size();
    const size_t port = input < required ? input : required + variant_.fed[input - required];
    fail(BP_INVALID, "input ", quote(input_port(program_.model(), port).name),
         " is declared a scalar, but has the shape ", inputs_[input]->shape, ": ", error.what());
  }
}

void Context::gather_inputs(const RunArguments& arguments) {
  const Model& model = program_.model();
  inputs_.assign(arguments.inputs.begin(), arguments.inputs.end());
  carried_.supply(inputs_);
  check_inputs(model, inputs_, *program_.runtime());
  carried_.make_room(inputs_);
  variant_.combination = program_.dims().choose(inputs_);
  variant_.fed.clear();
  variant_.ranks.clear();
  variant_.untied = {};
  variant_.as_written = false;
  size_t count = 0;
  for (size_t i = 0; i < inputs_.size() - model.unused_inputs.size(); ++i) {
    if (inputs_[i] == nullptr) continue;
    if (i >= model.inputs.size()) variant_.fed.push_back(i - model.inputs.size());
    const std::optional<Shape>& declared = input_port(model, i).shape;
    if (declared && declared->size() != inputs_[i]->shape.size())
      variant_.ranks.emplace_back(count, inputs_[i]->shape.size());
    inputs_[count++] = inputs_[i];
  }
  inputs_.resize(count);
}

std::optional<size_t> Context::position(size_t port) const {
  const size_t required = program_.model().inputs.size();
  if (port < required) return port;
  const auto found = std::ranges::lower_bound(variant_.fed, port - required);
  if (found == variant_.fed.end() || *found != port - required) return std::nullopt;
  return required + (found - variant_.fed.begin());
}

std::optional<size_t> Context::carried_position(size_t output) const {
  const std::optional<size_t> port = carried_.input_of(output);
  return port ? position(*port) : std::nullopt;
}

void Context::check_outputs(const RunArguments& arguments) {
  for (size_t i = 0; i < results_.size(); ++i) {
    const Tensor& given = *arguments.outputs[i];
    if (!given.buffer) continue;
    const std::string& name = program_.model().outputs[i].name;
    if (carried_.input_of(i))
      fail(BP_INVALID, "output ", quote(name), " is carried, so it cannot be given a tensor");
    check_owned(given, *program_.runtime(), name);
    if (given.buffer->read_only)
      fail(BP_INVALID, "the tensor for output ", quote(name), " is read-only");
  }
  overlaps_.find(inputs_, arguments.outputs, program_.model().outputs);
}

void Context::run_from(Program::ExecutablePtr executable, const RunArguments& arguments) {
  const Overflow::Caller caller{variant_, inputs_, [this] {
                                  trim();
                                  carried_.move_to_host();
                                }};
  executable = program_.overflow().start(std::move(executable), caller);
  for (size_t overflows = 0;;) {
    executable = program_.without_lost(std::move(executable));
    Runner& runner = runner_for(executable, arguments);
    try {
      attempt(runner, arguments);
      return;
    } catch (const Refused& refused) {
      clean_up(runner.main);
      executable = program_.fallback(*executable, refused.refusals);
    } catch (const DeviceFull& full) {
      clean_up(runner.main);
      streams_.drop_arenas(0);
      executable = program_.overflow().next(std::move(executable), full, overflows++, caller);
    } catch (const MergedNodeError&) {
      clean_up(runner.main);
      if (variant_.as_written || !fits_as_written(*executable->plan()->model, inputs_)) throw;
      variant_.as_written = true;
      executable = program_.executable(variant_);
    } catch (const Error& error) {
      clean_up(runner.main);
      if (error.status() != BP_UNAVAILABLE || !program_.runs_on_lost(*executable)) throw;
    } catch (...) {
      clean_up(runner.main);
      throw;
    }
  }
}

void Context::clean_up(GraphRunner& runner) noexcept {
  streams_.abandon();
  runner.reset();
  for (Tensor& result : results_) result.buffer.reset();
}

void Context::attempt(Runner& runner, const RunArguments& arguments) {
  const Executable& executable = *runner.executable;
  const Run run{executable,          streams_,
                runner.budget,       ++attempts_,
                *current_duty().run, arguments.trace ? &*trace_ : nullptr};
  const PollWhileWaiting polling([&run] { run.poll(); });
  run.poll();
  set_inputs(executable, runner.main);
  set_destinations(executable.main(), arguments);
  runner.main.run(run, destinations_);
  deliver(runner.main, run, arguments);
  runner.main.retire(streams_);
  conclude(executable, arguments);
}

void Context::set_inputs(const Executable& executable, GraphRunner& runner) {
  for (size_t i = 0; i < results_.size(); ++i) {
    if (const auto input = carried_position(i))
      carried_.present(i, *executable.plan(), runner.input(*input));
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    streams_.await_writer(*inputs_[i]->buffer);
    runner.input(i).tensor = *inputs_[i];
  }
}

void Context::set_destinations(const PreparedGraph& graph, const RunArguments& arguments) {
  destinations_.clear();
  for (size_t i = 0; i < results_.size(); ++i) {
    const Tensor& given = *arguments.outputs[i];
    if (given.buffer) streams_.await_users(*given.buffer);
    // A value that is listed twice needs a dense buffer that only one of the two may keep.
    if (!graph.listed_once[i]) continue;
    const ValueId value = graph.plan->graph.outputs[i];
    if (const auto input = carried_position(i))
      destinations_.push_back({value, nullptr, graph.plan->graph.inputs[*input]});
    // A tensor that is also an input is written only at the end.
    if (given.buffer && !overlaps_.shared(i)) destinations_.push_back({value, &given, kAbsent});
  }
  std::ranges::sort(destinations_, {}, &Destination::value);
}

void Context::list_holders(GraphRunner& runner, const RunArguments& arguments) {
  holders_.clear();
  for (size_t i = 0; i < results_.size(); ++i) {
    if (const Buffer* given = arguments.outputs[i]->buffer.get()) {
      holders_.emplace_back(given, -1);
    } else {
      holders_.emplace_back(runner.output(i).tensor.buffer.get(), i);
    }
  }
  std::ranges::sort(holders_);
}

void Context::make_result(size_t index, const Slot& slot, const Run& run,
                          const RunArguments& arguments) {
  const Tensor& made = slot.tensor;
  const Tensor& given = *arguments.outputs[index];
  const std::string& name = program_.model().outputs[index].name;
  if (!made.buffer) fail(BP_UNSUPPORTED, "output ", quote(name), " is not a tensor");
  const bool carried = carried_.input_of(index).has_value();
  Device* space = made.buffer->device().get();
  bool usable = false;
  if (given.buffer) {
    if (given.dtype != made.dtype || given.shape != made.shape) {
      fail(BP_INVALID, "output ", quote(name), " is ", made.dtype, made.shape,
           ", but the tensor given for it is ", given.dtype, given.shape);
    }
    if (given.buffer == made.buffer) return;
    // It may be an input that another output is about to overwrite.
    usable = slot.fresh || !overlaps_.any();
  } else {
    if (!carried && !arguments.keep_on_device) space = nullptr;
    // Of the outputs that share a buffer, only the first may keep it.
    const auto first =
        std::ranges::lower_bound(holders_, decltype(holders_)::value_type(made.buffer.get(), -1));
    usable =
        slot.fresh && space == made.buffer->device().get() && std::cmp_equal(first->second, index);
    // What the application keeps is out of the reach of a plugin's process.
    usable = usable && (carried || !made.buffer->shared());
  }
  Tensor& result = results_[index];
  result = made;
  if (!usable) {
    result.buffer = space == nullptr && !carried
                        ? program_.runtime()->host_memory()->allocate(made.bytes())
                        : streams_.allocate(space, made.bytes());
    run.copy(*result.buffer, made, name);
  }
  result.device = result.buffer->device();
  if (carried) carried_.take(index, result, slot.strides);
}

void Context::deliver(GraphRunner& runner, const Run& run, const RunArguments& arguments) {
  list_holders(runner, arguments);
  for (size_t i = 0; i < results_.size(); ++i) make_result(i, runner.output(i), run, arguments);
  // An input is overwritten only by a run that has succeeded.
  if (overlaps_.any() && !arguments.async) streams_.finish_run();
  for (size_t i = 0; i < results_.size(); ++i) {
    const BufferPtr& given = arguments.outputs[i]->buffer;
    if (!given || !results_[i].buffer) continue;
    run.copy(*given, results_[i], program_.model().outputs[i].name);
    streams_.retire(results_[i].buffer);
  }
}

void Context::conclude(const Executable& executable, const RunArguments& arguments) {
  const EventPtr fence = arguments.async ? streams_.fence() : nullptr;
  if (!fence) streams_.finish_run();
  for (const Tensor* input : arguments.inputs) {
    if (input != nullptr) input->buffer->add_reader(fence);
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    const BufferPtr& buffer =
        results_[i].buffer ? results_[i].buffer : arguments.outputs[i]->buffer;
    if (!carried_.input_of(i)) buffer->set_pending(fence);
    if (fence) streams_.retire(buffer, buffer->size());
  }
  program_.note_run(executable, carried_.ports());
  // Nothing fails from here on.
  carried_.commit(executable.plan(), fence);
  for (size_t i = 0; i < results_.size(); ++i) {
    if (carried_.input_of(i)) results_[i].buffer.reset();
    if (results_[i].buffer) *arguments.outputs[i] = std::exchange(results_[i], {});
  }
}

}  // namespace bp
