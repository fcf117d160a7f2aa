#include "exec/executable.hpp"

#include <algorithm>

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
    for (const PreparedGraph& body : bodies) visit_kernels(body, visit);
  }
}

}  // namespace

Executable::Executable(std::shared_ptr<const Plan> plan, std::vector<DevicePtr> devices,
                       ConstantBuffers& buffers)
    : plan_(std::move(plan)),
      devices_(std::move(devices)),
      guarded_(option_flag(plan_->options, "guard", false)) {
  Refused refused;
  main_ = prepare(plan_->main, buffers, refused.refusals);
  if (refused.refusals != Refusals{}) throw std::move(refused);
}

PreparedGraph Executable::prepare(const GraphPlan& plan, ConstantBuffers& buffers,
                                  Refusals& refusals) const {
  PreparedGraph prepared(plan);
  GraphConstants constants(plan, prepared.uses, devices_, buffers);
  for (const Segment& segment : plan.segments) {
    PreparedSegment& current = prepared.segments.emplace_back();
    current.segment = &segment;
    for (const Step& step : segment.steps) {
      std::unique_ptr<Kernel>& kernel = current.kernels.emplace_back();
      const Placement& placement = plan.placements[step.lead];
      if (placement.role != Role::kernel) continue;
      kernel = std::make_unique<Kernel>(devices_[placement.target], plan, step);
      try {
        kernel->prepare(constants);
      } catch (const Error& error) {
        if (!kernel->note_refusal(error, refusals)) throw;
        kernel.reset();
      } catch (Refused& refused) {
        refusals.reasons.merge(refused.refusals.reasons);
      }
    }
  }
  connect(plan, prepared.segments);
  for (PreparedSegment& segment : prepared.segments) find_last_uses(plan, segment);
  load_host_constants(plan, constants, prepared);
  for (const auto& [node, bodies] : plan.bodies) {
    for (const GraphPlan& body : bodies)
      prepared.bodies[node].push_back(prepare(body, buffers, refusals));
  }
  return prepared;
}

void Executable::each_kernel(const std::function<void(const Kernel&)>& visit) const {
  visit_kernels(main(), visit);
}

}  // namespace bp
