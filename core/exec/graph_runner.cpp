#include "exec/graph_runner.hpp"

#include <algorithm>
#include <cstring>

#include "exec/control.hpp"

namespace bp {
namespace {

constexpr size_t kCachedSchedules = 64;

}  // namespace

void retire(Slot& slot, Streams& streams) {
  streams.retire(slot.tensor.buffer);
  if (slot.sequence) {
    for (Tensor& item : *slot.sequence) streams.retire(item.buffer);
  }
  slot.clear();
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
    for (const PreparedGraph& body : bodies) bodies_[node].emplace_back(body);
  }
}

void GraphRunner::run(const Run& run, std::span<const Destination> destinations) {
  for (const auto& [id, tensor] : prepared_->constants) slots_[id].tensor = tensor;
  for (size_t s = 0; s < prepared_->segments.size(); ++s) {
    const PreparedSegment& segment = prepared_->segments[s];
    if (prepared_->plan->placements[segment.segment->nodes[0]].role == Role::control) {
      run_control(segment, run);
    } else {
      play(schedule_for(s, run), slots_, destinations, run);
    }
    for (const ValueId id : segment.released) bp::retire(slots_[id], run.streams);
  }
}

Schedule& GraphRunner::schedule_for(size_t index, const Run& run) {
  const PreparedSegment& segment = prepared_->segments[index];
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

  std::list<Cached>& cache = caches_[index];
  const auto found = std::ranges::find(cache, key_, &Cached::key);
  if (found != cache.end()) {
    cache.splice(cache.begin(), cache, found);
  } else {
    if (cache.size() == kCachedSchedules) {
      run.streams.finish();
      cache.pop_back();
    }
    try {
      cache.push_front(
          {key_, make_schedule(run.executable, *prepared_, segment, slots_, elements_, run.streams),
           nullptr});
    } catch (const Refused&) {
      cache.push_front({key_, {}, std::current_exception()});
    }
  }
  for (Tensor& host : elements_) host.buffer.reset();
  if (cache.front().refusal) std::rethrow_exception(cache.front().refusal);
  return cache.front().schedule;
}

void GraphRunner::run_control(const PreparedSegment& segment, const Run& run) {
  const int32_t index = segment.segment->nodes[0];
  const Node& node = graph().nodes[index];
  std::vector<Slot> inputs;
  for (const ValueId id : node.inputs) {
    Slot& copy = inputs.emplace_back();
    if (id == kAbsent) continue;
    // Taking over a sequence at its last use keeps a loop of inserts linear.
    const bool last = slots_[id].sequence && std::ranges::binary_search(segment.released, id) &&
                      std::ranges::count(node.inputs, id) == 1;
    copy = last ? std::exchange(slots_[id], {}) : slots_[id];
  }
  std::vector<Slot> outputs;
  try {
    const auto bodies = bodies_.find(index);
    outputs = run_control_node(
        node, inputs, bodies == bodies_.end() ? std::span<GraphRunner>() : bodies->second, run);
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
    for (GraphRunner& body : bodies) body.reset();
  }
}

}  // namespace bp
