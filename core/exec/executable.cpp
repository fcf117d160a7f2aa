#include "exec/executable.hpp"

#include <algorithm>

#include "base/interrupt.hpp"
#include "cache/keys.hpp"

namespace bp {
namespace {

/// Fills in which values enter and leave each segment.
void connect(const GraphPlan& plan, std::vector<PreparedSegment>& segments) {
  const Graph& graph = plan.graph;
  std::vector<int32_t> made_in(graph.values.size(), -1);
  std::vector<int32_t> last_in(graph.values.size(), -1);
  for (int32_t s = 0; s < std::ssize(segments); ++s) {
    std::map<ValueId, bool> inputs;
    for (const int32_t n : plan.segments[s].nodes) {
      const Node& node = graph.nodes[n];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const ValueId id = node.inputs[i];
        if (id == kAbsent || graph[id].constant || made_in[id] == s) continue;
        inputs[id] |= reads_on_host(node, nullptr, i) || graph[id].facts.evaluated();
        last_in[id] = s;
      }
      for (const ValueId id : node.outputs) {
        if (id != kAbsent) made_in[id] = s;
      }
    }
    for (const auto& [id, elements] : inputs) segments[s].inputs.push_back({id, elements});
  }
  for (const ValueId id : graph.outputs) last_in[id] = PreparedSegment::kOutlives;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    if (last_in[id] < 0) continue;
    if (made_in[id] >= 0) segments[made_in[id]].outputs.push_back(id);
    if (last_in[id] != PreparedSegment::kOutlives) segments[last_in[id]].released.push_back(id);
  }
}

void find_last_uses(const GraphPlan& plan, PreparedSegment& prepared) {
  const std::vector<Step>& steps = prepared.segment->steps;
  auto& last = prepared.last_use;
  const auto view = [&](const Step& step) {
    return plan.placements[step.lead].role == Role::view ? &plan.graph.nodes[step.lead] : nullptr;
  };
  for (const ValueId id : prepared.outputs) last[id] = PreparedSegment::kOutlives;
  for (auto s = static_cast<int32_t>(steps.size()); s-- > 0;) {
    if (const Node* node = view(steps[s])) {
      const int32_t of_view = last[node->outputs[0]];
      last[node->inputs[0]] = std::max(last[node->inputs[0]], of_view);
      continue;
    }
    for (const int32_t n : steps[s].nodes) {
      for (const ValueId id : plan.graph.nodes[n].inputs) last[id] = std::max(last[id], s);
    }
    for (const ValueId id : steps[s].outputs) last.try_emplace(id, s);
  }
  for (const Step& step : steps) {
    if (const Node* node = view(step)) last[node->outputs[0]] = last[node->inputs[0]];
  }
}

void load_host_constants(const GraphPlan& plan, GraphConstants& source, PreparedGraph& prepared) {
  const Graph& graph = plan.graph;
  std::set<ValueId> wanted(graph.outputs.begin(), graph.outputs.end());
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    const Role role = plan.placements[n].role;
    for (size_t i = 0; i < node.inputs.size() && role != Role::constant; ++i) {
      const ValueId id = node.inputs[i];
      if (id == kAbsent || !graph[id].constant) continue;
      if (role == Role::control || (role == Role::view && i == 0)) wanted.insert(id);
      if (!reads_on_host(node, nullptr, i) || graph[id].facts.evaluated()) continue;
      const ConstantPtr data = source.constant(id);
      prepared.shape_constants[id] = tensor_facts(data->dtype, data->shape, data->load().data);
    }
  }
  for (const ValueId id : wanted) {
    if (!graph[id].constant) continue;
    const ConstantPtr data = source.constant(id);
    prepared.constants.emplace(
        id, Tensor{data->dtype, data->shape, source.buffer(*data, nullptr, {}), nullptr});
  }
}

void visit_kernels(const PreparedGraph& graph, const std::function<void(const Kernel&)>& visit) {
  for (const PreparedSegment& segment : graph.segments) {
    for (const auto& kernel : segment.kernels) {
      if (kernel) visit(*kernel);
    }
  }
  for (const auto& [node, bodies] : graph.bodies) {
    for (const Body& body : bodies) {
      if (const PreparedGraph* ready = body.ready) visit_kernels(*ready, visit);
    }
  }
}

std::vector<std::optional<Device*>> find_input_spaces(const PreparedGraph& prepared) {
  const GraphPlan& plan = *prepared.plan;
  const Graph& graph = plan.graph;
  std::vector<std::optional<Device*>> spaces(graph.inputs.size());
  std::vector<bool> mixed(spaces.size());
  // The input that each value is, or is a view of.
  std::unordered_map<ValueId, size_t> inputs;
  for (size_t i = 0; i < spaces.size(); ++i) inputs[graph.inputs[i]] = i;
  const auto need = [&](ValueId id, std::optional<Device*> space) {
    const auto found = inputs.find(id);
    if (found == inputs.end()) return;
    const size_t i = found->second;
    mixed[i] = mixed[i] || !space || (spaces[i] && spaces[i] != space);
    spaces[i] = mixed[i] ? std::nullopt : space;
  };
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    const Node& node = graph.nodes[n];
    if (plan.placements[n].role == Role::view && inputs.contains(node.inputs[0]))
      inputs.emplace(node.outputs[0], inputs.at(node.inputs[0]));
    if (plan.placements[n].role != Role::control) continue;
    for (const ValueId id : node.inputs) need(id, std::nullopt);
  }
  for (const ValueId id : graph.outputs) need(id, std::nullopt);
  for (const PreparedSegment& segment : prepared.segments) {
    for (const PreparedSegment::Input& input : segment.inputs) {
      if (input.elements) need(input.value, std::nullopt);
    }
    for (const auto& kernel : segment.kernels) {
      if (!kernel) continue;
      for (const AbiGraph::Entry& entry : kernel->abi().entries()) {
        if (!entry.produced) need(entry.value, entry.host ? nullptr : kernel->space());
      }
    }
  }
  return spaces;
}

std::vector<bool> find_listed_once(const Graph& graph) {
  std::unordered_map<ValueId, size_t> counts;
  for (const ValueId id : graph.outputs) ++counts[id];
  std::vector<bool> once;
  for (const ValueId id : graph.outputs) once.push_back(counts[id] == 1);
  return once;
}

size_t estimate_bytes(const GraphPlan& main) {
  constexpr size_t kBytesPerNode = 2048;
  size_t bytes = 0;
  each_graph(main, [&](const GraphPlan& plan) {
    std::vector<bool> counted(plan.graph.values.size());
    bytes += plan.graph.nodes.size() * kBytesPerNode;
    for (size_t n = 0; n < plan.graph.nodes.size(); ++n) {
      if (plan.placements[n].role == Role::constant) continue;
      for (const ValueId id : plan.graph.nodes[n].inputs) {
        if (id == kAbsent || !plan.graph[id].constant || counted[id]) continue;
        counted[id] = true;
        const Facts& facts = plan.graph[id].facts;
        bytes += byte_count(facts.dtype, facts.fixed_shape().value_or(Shape()));
      }
    }
  });
  return bytes;
}

}  // namespace

Executable::Executable(std::shared_ptr<const Plan> plan, std::vector<DevicePtr> devices,
                       ConstantBuffers& buffers, Cache* cache, bool lasting)
    : plan_(std::move(plan)),
      devices_(std::move(devices)),
      buffers_(buffers),
      cache_(cache),
      lasting_(lasting),
      ties_(*plan_->model),
      guarded_(option_flag(plan_->options, "guard", false)),
      bytes_(estimate_bytes(plan_->main)) {
  Refused refused;
  main_ = prepare(plan_->main, refused);
  if (refused.refusals != Refusals{}) throw std::move(refused);
}

PreparedGraph Executable::prepare(const GraphPlan& plan, Refused& refused) const {
  PreparedGraph prepared(plan);
  const GraphCachePtr blobs =
      cache_ == nullptr ? nullptr : std::make_shared<GraphCache>(*cache_, plan.graph);
  GraphConstants constants(plan, prepared.uses, devices_, buffers_, blobs);
  for (const Segment& segment : plan.segments) {
    PreparedSegment& current = prepared.segments.emplace_back();
    current.segment = &segment;
    for (const Step& step : segment.steps) {
      std::unique_ptr<Kernel>& kernel = current.kernels.emplace_back();
      const Placement& placement = plan.placements[step.lead];
      if (placement.role != Role::kernel) continue;
      poll_interrupt();
      kernel = std::make_unique<Kernel>(devices_[placement.target], plan, step, blobs);
      if (lasting_) kernel->make_lasting();
      try {
        kernel->prepare(constants);
      } catch (const Error& error) {
        if (!kernel->note_refusal(error, refused.refusals)) throw;
        refused.for_memory = refused.for_memory || error.status() == BP_OUT_OF_MEMORY;
        kernel.reset();
      } catch (Refused& folding) {
        refused.refusals.reasons.merge(folding.refusals.reasons);
      }
    }
  }
  connect(plan, prepared.segments);
  for (PreparedSegment& segment : prepared.segments) find_last_uses(plan, segment);
  load_host_constants(plan, constants, prepared);
  if (&plan == &plan_->main) prepared.listed_once = find_listed_once(plan.graph);
  prepared.input_spaces = find_input_spaces(prepared);
  for (const auto& [node, bodies] : plan.bodies) {
    for (const GraphPlan& body : bodies)
      prepare_ahead(prepared.bodies[node].emplace_back(body), refused);
  }
  return prepared;
}

void Executable::prepare_ahead(const Body& body, Refused& refused) const {
  try {
    if (!is_costly_to_fold(*body.plan))
      body.prepared = std::make_shared<PreparedGraph>(prepare(*body.plan, refused));
  } catch (const Error& error) {
    // Other failures are the body's own, and come again if it ever runs.
    if (error.status() == BP_UNAVAILABLE || error.status() == BP_CANCELLED) throw;
  }
  body.ready = body.prepared.get();
  if (!body.prepared) body.weights = hold_weights(*body.plan, buffers_);
}

const PreparedGraph& Executable::prepared(const Body& body) const {
  if (const PreparedGraph* ready = body.ready) return *ready;
  const std::scoped_lock lock(preparing_);
  if (const PreparedGraph* ready = body.ready) return *ready;
  Refused refused;
  if (body.refusals) {
    refused.refusals = *body.refusals;
    throw std::move(refused);
  }
  auto graph = std::make_shared<PreparedGraph>(prepare(*body.plan, refused));
  if (refused.refusals != Refusals{}) {
    if (!refused.for_memory) body.refusals = std::make_shared<Refusals>(refused.refusals);
    throw std::move(refused);
  }
  body.prepared = std::move(graph);
  body.ready = body.prepared.get();
  body.weights.clear();
  return *body.prepared;
}

std::vector<uint64_t> Executable::held_weights() const {
  std::map<const Device*, std::set<const Buffer*>> held;
  each_kernel([&](const Kernel& kernel) { kernel.list_weights(held[kernel.device().get()]); });
  std::vector<uint64_t> bytes;
  for (const DevicePtr& device : devices_) {
    bytes.push_back(0);
    for (const Buffer* buffer : held[device.get()]) bytes.back() += buffer->size();
  }
  return bytes;
}

void Executable::each_kernel(const std::function<void(const Kernel&)>& visit) const {
  visit_kernels(main(), visit);
}

}  // namespace bp
