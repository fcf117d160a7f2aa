#include "exec/context.hpp"

#include <algorithm>

#include "exec/growth.hpp"
#include "exec/inputs.hpp"

namespace bp {
namespace {

constexpr size_t kCachedRunners = 4;

bool overlap(const Tensor& a, const Tensor& b) {
  const Address first = a.buffer->address();
  const Address second = b.buffer->address();
  const auto start = [](const Address& address) {
    return reinterpret_cast<uintptr_t>(address.buffer) + address.offset;
  };
  return first.device == second.device && start(first) < start(second) + b.bytes() &&
         start(second) < start(first) + a.bytes();
}

/// A device with no room for a run gives up all its work.
Refusals everything_on(const DeviceFull& full, const Executable& executable) {
  const Error error(BP_OUT_OF_MEMORY, concat("the values of a run do not fit: ", full.reason));
  Refusals refusals;
  executable.each_kernel([&](const Kernel& kernel) {
    if (kernel.space() == full.device) kernel.note_refusal(error, refusals);
  });
  if (refusals.reasons.empty()) fail(BP_OUT_OF_MEMORY, full.reason);
  return refusals;
}

}  // namespace

Context::Context(Program& program)
    : program_(program), streams_(program.runtime()), results_(program.model().outputs.size()) {}

void Context::carry(size_t output, size_t input) {
  const Model& model = program_.model();
  if (carry_of(output) != nullptr ||
      std::ranges::find(carries_, input, &Carry::input) != carries_.end()) {
    fail(BP_INVALID, quote(model.outputs[output].name), " or ", quote(model.inputs[input].name),
         " is carried already");
  }
  carries_.push_back({output, input, {}, {}, nullptr});
}

Context::Carry* Context::carry_of(size_t output) {
  const auto found = std::ranges::find(carries_, output, &Carry::output);
  return found == carries_.end() ? nullptr : &*found;
}

GraphRunner& Context::runner_for(const Program::ExecutablePtr& executable) {
  const auto found = std::ranges::find(runners_, executable, &Runner::executable);
  if (found != runners_.end()) {
    runners_.splice(runners_.begin(), runners_, found);
    return found->main;
  }
  if (runners_.size() == kCachedRunners) {
    streams_.finish();
    runners_.pop_back();
  }
  runners_.push_front({executable, GraphRunner(executable->main())});
  return runners_.front().main;
}

void Context::run(const RunArguments& arguments) {
  inputs_.assign(arguments.inputs.begin(), arguments.inputs.end());
  for (const Carry& carry : carries_) {
    if (inputs_[carry.input] == nullptr && carry.state.has_value())
      inputs_[carry.input] = &carry.state.tensor;
  }
  check_inputs(program_.model(), inputs_, *program_.runtime());
  if (arguments.trace) trace_.emplace();
  const std::optional<DimClash> clash = find_dim_clash(program_.model(), inputs_);
  try {
    run_from(clash ? program_.untied() : nullptr, arguments);
  } catch (const Error& error) {
    if (!clash || error.status() != BP_INVALID) throw;
    fail(BP_INVALID, clash->describe(), ": ", error.what());
  }
}

void Context::run_from(Program::ExecutablePtr fallback, const RunArguments& arguments) {
  for (;;) {
    const Program::ExecutablePtr& executable = fallback ? fallback : program_.first();
    GraphRunner& runner = runner_for(executable);
    try {
      attempt(*executable, runner, arguments);
      return;
    } catch (const Refused& refused) {
      clean_up(runner);
      fallback = program_.fallback(*executable, refused.refusals);
    } catch (const DeviceFull& full) {
      clean_up(runner);
      fallback = program_.fallback(*executable, everything_on(full, *executable));
    } catch (...) {
      clean_up(runner);
      throw;
    }
  }
}

void Context::clean_up(GraphRunner& runner) noexcept {
  streams_.abandon();
  runner.reset();
  for (Tensor& result : results_) result.buffer.reset();
  for (Carry& carry : carries_) carry.next.clear();
}

void Context::attempt(const Executable& executable, GraphRunner& runner,
                      const RunArguments& arguments) {
  const Run run{executable, streams_, arguments.cancel, arguments.trace ? &*trace_ : nullptr};
  run.poll();
  set_inputs(executable, runner, arguments);
  set_destinations(runner.graph(), arguments);
  runner.run(run, destinations_);
  list_holders(runner, arguments);
  for (size_t i = 0; i < results_.size(); ++i) deliver(i, runner, arguments);
  runner.retire(streams_);
  conclude(executable, arguments);
}

void Context::set_inputs(const Executable& executable, GraphRunner& runner,
                         const RunArguments& arguments) {
  for (Carry& carry : carries_) {
    if (arguments.inputs[carry.input] != nullptr) continue;
    if (carry.plan != executable.plan()) make_dense(carry.state, streams_);
    runner.input(carry.input).strides = carry.state.strides;
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    streams_.await(*inputs_[i]->buffer);
    runner.input(i).tensor = *inputs_[i];
  }
}

void Context::set_destinations(const Graph& graph, const RunArguments& arguments) {
  destinations_.clear();
  for (size_t i = 0; i < results_.size(); ++i) {
    const ValueId value = graph.outputs[i];
    const Tensor& given = *arguments.outputs[i];
    const std::string& name = program_.model().outputs[i].name;
    // A value that is listed twice needs a dense buffer that only one of the two may keep.
    const auto once = [&] { return std::ranges::count(graph.outputs, value) == 1; };
    if (const Carry* carry = carry_of(i)) {
      if (given.buffer)
        fail(BP_INVALID, "output ", quote(name), " is carried, so it cannot be given a tensor");
      if (once()) destinations_.push_back({value, nullptr, graph.inputs[carry->input]});
    }
    if (!given.buffer) continue;
    check_owned(given, *program_.runtime(), name);
    if (given.buffer->read_only)
      fail(BP_INVALID, "the tensor for output ", quote(name), " is read-only");
    streams_.await(*given.buffer);
    // A tensor that is also an input is written only at the end.
    if (once() && std::ranges::none_of(
                      inputs_, [&](const Tensor* input) { return overlap(given, *input); })) {
      destinations_.push_back({value, &given, kAbsent});
    }
  }
}

void Context::copy(const Buffer& to, const Tensor& from, std::string_view name,
                   const RunArguments& arguments) {
  const auto start = arguments.trace ? Trace::Clock::now() : Trace::Clock::time_point();
  const Device* source = from.buffer->device().get();
  const Device* target = to.device().get();
  if (source != nullptr && target != nullptr && &source->plugin() != &target->plugin()) {
    Tensor host = streams_.read(from);
    streams_.copy(to.address(), host.buffer->address(), from.bytes());
    streams_.retire(host.buffer);
  } else {
    streams_.copy(to.address(), from.buffer->address(), from.bytes());
  }
  if (!arguments.trace || source == target) return;
  streams_.finish();
  trace_->add_transfer(name, source, target, start);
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

void Context::deliver(size_t index, GraphRunner& runner, const RunArguments& arguments) {
  const Slot& slot = runner.output(index);
  const Tensor& made = slot.tensor;
  const Tensor& given = *arguments.outputs[index];
  const std::string& name = program_.model().outputs[index].name;
  if (!made.buffer) fail(BP_UNSUPPORTED, "output ", quote(name), " is not a tensor");
  if (given.buffer) {
    if (given.dtype != made.dtype || given.shape != made.shape) {
      fail(BP_INVALID, "output ", quote(name), " is ", made.dtype, made.shape,
           ", but the tensor given for it is ", given.dtype, given.shape);
    }
    if (given.buffer != made.buffer) copy(*given.buffer, made, name, arguments);
    return;
  }
  Carry* carry = carry_of(index);
  Device* space =
      carry != nullptr || arguments.keep_on_device ? made.buffer->device().get() : nullptr;
  // Of the outputs that share a buffer, only the first may keep it.
  const auto first =
      std::ranges::lower_bound(holders_, decltype(holders_)::value_type(made.buffer.get(), -1));
  const bool own =
      slot.fresh && space == made.buffer->device().get() && std::cmp_equal(first->second, index);
  Tensor& result = results_[index];
  result = made;
  if (!own) {
    result.buffer = streams_.allocate(space, made.bytes());
    copy(*result.buffer, made, name, arguments);
  }
  result.device = result.buffer->device();
  if (carry == nullptr) return;
  carry->next.tensor = result;
  carry->next.strides = slot.strides;
}

void Context::conclude(const Executable& executable, const RunArguments& arguments) {
  const EventPtr fence = arguments.async ? streams_.fence() : nullptr;
  if (!fence) streams_.finish();
  for (size_t i = 0; i < results_.size() && fence; ++i) {
    BufferPtr buffer = results_[i].buffer ? results_[i].buffer : arguments.outputs[i]->buffer;
    buffer->set_pending(fence);
    streams_.retire(buffer);
  }
  for (const Tensor* input : arguments.inputs) {
    if (input != nullptr && fence) input->buffer->set_pending(fence);
  }
  program_.note_run(executable);
  // Nothing fails from here on.
  for (Carry& carry : carries_) {
    std::swap(carry.state, carry.next);
    carry.next.clear();
    carry.plan = executable.plan();
    results_[carry.output].buffer.reset();
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    if (results_[i].buffer) *arguments.outputs[i] = std::exchange(results_[i], {});
  }
}

}  // namespace bp
