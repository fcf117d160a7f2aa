#include "exec/graph_runner.hpp"

#include <algorithm>
#include <cstring>

#include "exec/control.hpp"

namespace bp {
namespace {

constexpr size_t kCachedSchedules = 64;
/// Kernels may hold much for a schedule with a value of this size.
constexpr size_t kLargeValue = size_t{4} << 20U;

}  // namespace

void retire(Slot& slot, Streams& streams) {
  streams.retire(slot.tensor.buffer);
  if (slot.sequence) streams.retire(slot.sequence->owner(), 0);
  slot.clear();
}

GraphRunner& BodyRunner::get(const Run& run) {
  if (!runner) runner = std::make_unique<GraphRunner>(run.executable.prepared(*body));
  return *runner;
}

GraphRunner::GraphRunner(const PreparedGraph& graph)
    : prepared_(&graph),
      slots_(graph.plan->graph.values.size()),
      used_slots_(graph.plan->graph.inputs),
      caches_(graph.segments.size()) {
  const GraphPlan& plan = *graph.plan;
  for (const auto& [id, tensor] : graph.constants) used_slots_.push_back(id);
  for (const PreparedSegment& segment : graph.segments) {
    used_slots_.insert(used_slots_.end(), segment.outputs.begin(), segment.outputs.end());
    // These write their slots even where nothing reads them.
    for (const Step& step : segment.segment->steps) {
      const Placement& placement = plan.placements[step.lead];
      if (placement.role != Role::control &&
          !is_data_shaped(plan.graph.nodes[step.lead], placement))
        continue;
      used_slots_.insert(used_slots_.end(), step.outputs.begin(), step.outputs.end());
    }
  }
  for (const auto& [node, bodies] : graph.bodies) {
    for (const Body& body : bodies) bodies_[node].push_back({&body, nullptr});
  }
}

void GraphRunner::run(const Run& run, std::span<const Destination> destinations) {
  if (std::exchange(run_number_, run.number) != run.number) calls_ = 0;
  const uint64_t draw = calls_++;
  for (const auto& [id, tensor] : prepared_->constants) slots_[id].tensor = tensor;
  for (size_t s = 0; s < prepared_->segments.size(); ++s) {
    const PreparedSegment& segment = prepared_->segments[s];
    if (s > 0) run.streams.limit_retired();
    if (prepared_->plan->placements[segment.segment->nodes[0]].role == Role::control) {
      run_control(segment, run);
    } else {
      play(schedule_for(s, run), slots_, destinations, draw, run);
    }
    for (const ValueId id : segment.released) bp::retire(slots_[id], run.streams);
  }
}

void GraphRunner::make_key(const PreparedSegment& segment, const Run& run) {
  key_.clear();
  size_t num_elements = 0;
  for (const PreparedSegment::Input& input : segment.inputs) {
    const Tensor& tensor = slots_[input.value].tensor;
    if (!tensor.buffer || tensor.dtype != graph()[input.value].facts.dtype) {
      fail(BP_INVALID, quote(graph()[input.value].name), " does not hold a tensor of ",
           graph()[input.value].facts.dtype);
    }
    key_.push_back(reinterpret_cast<intptr_t>(tensor.buffer->device().get()));
    key_.push_back(std::ssize(tensor.shape));
    key_.insert(key_.end(), tensor.shape.begin(), tensor.shape.end());
    if (!input.elements) continue;
    if (elements_.size() == num_elements) elements_.emplace_back();
    Tensor& host = elements_[num_elements++];
    if (tensor.buffer->device()) {
      host = run.streams.read(tensor);
    } else {
      run.streams.before_host_work();
      host = tensor;
    }
    const size_t start = key_.size();
    key_.resize(start + (host.bytes() / sizeof(int64_t)) + 1);
    if (host.bytes() > 0) std::memcpy(&key_[start], host.buffer->address().buffer, host.bytes());
  }
}

Schedule& GraphRunner::schedule_for(size_t segment, const Run& run) {
  make_key(prepared_->segments[segment], run);
  std::list<Cached>& cache = caches_[segment];
  const auto found = std::ranges::find(cache, key_, &Cached::key);
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    add_schedule(segment, run);
  }
  for (Tensor& host : elements_) host.buffer.reset();
  cache.front().last_run = run.number;
  if (cache.front().refusal) std::rethrow_exception(cache.front().refusal);
  return cache.front().schedule;
}

void GraphRunner::add_schedule(size_t segment, const Run& run) {
  std::list<Cached>& cache = caches_[segment];
  while (cache.size() >= kCachedSchedules ||
         (!cache.empty() && run.budget.used > run.budget.limit)) {
    run.streams.finish();
    run.budget.used -= cache.back().bytes;
    cache.pop_back();
  }
  Cached made{key_, {}, nullptr};
  try {
    made.schedule = make_schedule(run.executable, *prepared_, prepared_->segments[segment], slots_,
                                  elements_, run.streams);
  } catch (const Refused& refused) {
    if (refused.for_memory) throw;
    made.refusal = std::current_exception();
  }
  made.bytes = made.schedule.own_bytes() + (key_.size() * sizeof key_[0]);
  cache.push_front(std::move(made));
  run.budget.used += cache.front().bytes;
}

void GraphRunner::drop_stale(uint64_t run_number, ScheduleBudget& budget, Streams& streams) {
  for (std::list<Cached>& cache : caches_) {
    cache.remove_if([&](const Cached& cached) {
      if (cached.last_run >= run_number || cached.schedule.largest_value() < kLargeValue)
        return false;
      streams.abandon();
      budget.used -= cached.bytes;
      return true;
    });
  }
  for (auto& [node, bodies] : bodies_) {
    for (const BodyRunner& body : bodies) {
      if (body.runner) body.runner->drop_stale(run_number, budget, streams);
    }
  }
}

void GraphRunner::run_control(const PreparedSegment& segment, const Run& run) {
  const int32_t index = segment.segment->nodes[0];
  const Node& node = graph().nodes[index];
  std::vector<Slot> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId id : node.inputs) inputs.push_back(id == kAbsent ? Slot() : slots_[id]);
  std::vector<Slot> outputs;
  try {
    const auto bodies = bodies_.find(index);
    outputs = run_control_node(
        node, inputs, bodies == bodies_.end() ? std::span<BodyRunner>() : bodies->second, run);
  } catch (...) {
    run.streams.abandon();
    throw;
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] != kAbsent) std::swap(slots_[node.outputs[i]], outputs.at(i));
  }
  for (Slot& slot : inputs) bp::retire(slot, run.streams);
  for (Slot& slot : outputs) bp::retire(slot, run.streams);
}

void GraphRunner::retire(Streams& streams) {
  for (const ValueId id : used_slots_) bp::retire(slots_[id], streams);
}

void GraphRunner::reset() noexcept {
  for (const ValueId id : used_slots_) slots_[id].clear();
  for (Tensor& host : elements_) host.buffer.reset();
  for (std::list<Cached>& cache : caches_) {
    if (!cache.empty()) drop_buffers(cache.front().schedule);
  }
  for (auto& [node, bodies] : bodies_) {
    for (const BodyRunner& body : bodies) {
      if (body.runner) body.runner->reset();
    }
  }
}

}  // namespace bp
