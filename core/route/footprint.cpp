#include "route/footprint.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/arena.hpp"
#include "graph/builder.hpp"
#include "graph/dim_values.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

constexpr double kTypicalExtent = 64;
/// No device holds a value of this size, and sums of it stay far from overflowing.
constexpr double kLargestValue = 0x1p44;
constexpr int kLeastCacheRank = 3;

uint64_t aligned(uint64_t bytes) {
  return std::max<uint64_t>((bytes + kArenaAlignment - 1) / kArenaAlignment, 1) * kArenaAlignment;
}

/// The pool rounds a block for values up by at most a sixteenth.
uint64_t pooled(uint64_t bytes) { return aligned(bytes) + (bytes / 16); }

uint64_t size_of(const Facts& facts, const DimValues& values, double guess, bool& guessed) {
  guessed = guessed || !facts.shape || facts.sequence;
  if (!facts.shape || facts.dtype == DType::unknown) return 0;
  double size = static_cast<double>(bits(facts.dtype)) / 8;
  for (const Dim& dim : *facts.shape) {
    const double extent = values.evaluate(dim, guess, guessed);
    size *= std::fmin(std::fmax(extent, guessed && !dim.is_constant() ? 1 : 0), kLargestValue);
    size = std::min(size, kLargestValue);
  }
  return static_cast<uint64_t>(std::ceil(size));
}

/// Whether the node copies that input to that output.
bool passes_on(const Node& node, size_t input, size_t output) {
  if (node.op == "Attention") return output > 0 && input == output + 3;
  if (node.op == "GroupQueryAttention") return output > 0 && input == output + 2;
  return node.def != nullptr && (node.def->is(kMovement) || node.op == "Cast") &&
         (input == 0 || node.op == "Concat");
}

}  // namespace

uint64_t Footprint::Weight::cost(const Room& room) const {
  return room.resident.contains(id) ? 0 : aligned(bytes);
}

/// Adds one graph to the footprint.
class Footprint::Collector {
 public:
  struct Shared {
    DimValues values;
    std::unordered_map<uint64_t, int32_t> stored;  ///< Weights by their constants' ids.
  };

  Collector(Footprint& out, const GraphPlan& plan, Shared& shared)
      : out_(out),
        plan_(plan),
        graph_(plan.graph),
        shared_(shared),
        uses_(graph_),
        index_(graph_.values.size(), -1),
        steps_(graph_.nodes.size()) {}

  /// `captures` are the flows of its last inputs. Returns those of its outputs. -1 stands for none.
  std::vector<int32_t> collect(std::span<const int32_t> captures) {
    const size_t own = graph_.inputs.size() - captures.size();
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const ValueId id = graph_.inputs[i];
      if (i >= own) index_[id] = captures[i - own];
      if (index_[id] >= 0) continue;
      Flow& input = add_flow(id);
      if (&plan_ == &out_.plan_.main) input.source = index_[id];
    }
    for (const Segment& segment : plan_.segments) {
      for (const Step& step : segment.steps) {
        for (const int32_t n : step.nodes) steps_[n] = {&step, out_.steps_};
        ++out_.steps_;
      }
      for (const int32_t n : segment.nodes) add_node(n);
    }
    std::vector<int32_t> outputs;
    for (const ValueId id : graph_.outputs) {
      outputs.push_back(flow_of(id));
      if (outputs.back() < 0) continue;
      Flow& flow = out_.flows[outputs.back()];
      flow.result = true;
      if (flow.is_cache()) out_.flows[flow.source].past = true;
    }
    return outputs;
  }

 private:
  int32_t flow_of(ValueId id) const {
    return id == kAbsent || graph_[id].constant ? -1 : index_[id];
  }

  Flow& add_flow(ValueId id) {
    index_[id] = static_cast<int32_t>(out_.flows.size());
    Flow& flow = out_.flows.emplace_back();
    const Facts& facts = graph_[id].facts;
    bool guessed = false;
    flow.typical = flow.bytes = size_of(facts, shared_.values, 1, guessed);
    flow.known = !guessed;
    if (guessed) flow.typical = size_of(facts, shared_.values, kTypicalExtent, guessed);
    flow.rank = facts.rank();
    return flow;
  }

  void add_node(int32_t n) {
    const Node& node = graph_.nodes[n];
    const Role role = plan_.placements[n].role;
    if (role == Role::kernel) add_task(n);
    if (role == Role::view) index_[node.outputs[0]] = flow_of(node.inputs[0]);
    if (role != Role::control) return;
    std::vector<int32_t> captures;
    for (const ValueId id : std::span(node.inputs).last(node.captures))
      captures.push_back(flow_of(id));
    std::vector<int32_t> results;
    if (const auto bodies = plan_.bodies.find(n); bodies != plan_.bodies.end()) {
      for (const GraphPlan& body : bodies->second)
        results = Collector(out_, body, shared_).collect(captures);
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] == kAbsent) continue;
      if (node.op == "If") {
        index_[node.outputs[i]] = results[i];
      } else {
        add_flow(node.outputs[i]);
      }
    }
  }

  void add_task(int32_t n) {
    const Node& node = graph_.nodes[n];
    const Placement& placement = plan_.placements[n];
    const auto [step, time] = steps_[n];
    const auto task = static_cast<int32_t>(out_.tasks.size());
    out_.tasks.push_back({&node, &placement, time, {}});
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool on_host = reads_on_host(node, placement.row, i);
      if (!on_host) add_weights(node.inputs[i], *step);
      if (const int32_t flow = flow_of(node.inputs[i]); flow >= 0)
        out_.flows[flow].reads.push_back({task, on_host ? -1 : placement.target});
    }
    for (size_t o = 0; o < node.outputs.size(); ++o) {
      if (node.outputs[o] == kAbsent) continue;
      Flow& flow = add_flow(node.outputs[o]);
      flow.producer = task;
      flow.inner = step->grouped && !is_written(node.outputs[o], *step);
      trace_source(node, o, flow);
      if (o > 0 || step->grouped) continue;
      for (size_t i = 0; i < std::min<size_t>(node.inputs.size(), 64); ++i) {
        const int32_t input = flow_of(node.inputs[i]);
        if (input >= 0 && ((placement.row->overwritable_inputs >> i) & 1U) != 0 &&
            flow.overwrites < 0 && out_.flows[input].typical == flow.typical)
          flow.overwrites = input;
      }
    }
  }

  /// Whether the step writes the value, or a view of it.
  bool is_written(ValueId id, const Step& step) const {
    for (std::vector<ValueId> open{id}; !open.empty();) {
      const ValueId next = open.back();
      open.pop_back();
      if (std::ranges::binary_search(step.outputs, next)) return true;
      for (const int32_t reader : uses_.readers[next]) {
        if (plan_.placements[reader].role == Role::view)
          open.push_back(graph_.nodes[reader].outputs[0]);
      }
    }
    return false;
  }

  void trace_source(const Node& node, size_t output, Flow& flow) const {
    for (size_t i = 0; i < node.inputs.size() && flow.rank >= kLeastCacheRank; ++i) {
      const int32_t input = flow_of(node.inputs[i]);
      if (input < 0 || out_.flows[input].source < 0 || !passes_on(node, i, output)) continue;
      flow.source = out_.flows[input].source;
      flow.extends =
          out_.flows[input].extends ||
          is_one_of(node.op, {"Attention", "Concat", "GroupQueryAttention", "TensorScatter"});
      return;
    }
  }

  /// A group that takes a weight's foldable node holds what that node reads.
  void add_weights(ValueId value, const Step& step) {
    for (std::vector<ValueId> open{value}; !open.empty();) {
      const ValueId id = open.back();
      open.pop_back();
      if (id == kAbsent || !graph_[id].constant) continue;
      if (const int32_t n = uses_.producer[id]; std::ranges::binary_search(step.nodes, n)) {
        open.insert(open.end(), graph_.nodes[n].inputs.begin(), graph_.nodes[n].inputs.end());
        continue;
      }
      const ConstantPtr& data = graph_[id].data;
      int32_t& index = data ? shared_.stored.try_emplace(data->id, -1).first->second : index_[id];
      if (index < 0) {
        bool guessed = false;
        index = static_cast<int32_t>(out_.weights.size());
        out_.weights.push_back({size_of(graph_[id].facts, {}, 1, guessed), data ? data->id : 0});
      }
      out_.tasks.back().weights.push_back(index);
    }
  }

  Footprint& out_;
  const GraphPlan& plan_;
  const Graph& graph_;
  Shared& shared_;
  Uses uses_;
  std::vector<int32_t> index_;  ///< By value: its flow, or for a computed constant, its weight.
  std::vector<std::pair<const Step*, int32_t>> steps_;  ///< By node, with the step's time.
};

Footprint::Footprint(const Plan& plan, const std::optional<std::vector<Shape>>& shapes)
    : plan_(plan) {
  Collector::Shared shared;
  const Graph& graph = plan.main.graph;
  for (size_t i = 0; shapes && i < std::min(shapes->size(), graph.inputs.size()); ++i) {
    const std::optional<Dims>& dims = graph[graph.inputs[i]].facts.shape;
    for (size_t axis = 0; dims && axis < std::min(dims->size(), (*shapes)[i].size()); ++axis)
      shared.values.set((*dims)[axis], (*shapes)[i][axis]);
  }
  Collector(*this, plan.main, shared).collect({});
}

/// Gives one device's values the lifetimes that a schedule would. Step t's copies are made at the
/// moment 2t, and its kernel runs at 2t + 1.
class Footprint::Tally {
 public:
  Tally(const Footprint& all, int target)
      : all_(all), target_(target), block_of_(all.flows.size(), -1) {
    use_.held_by.resize(all.tasks.size());
    for (const Task& task : all.tasks) {
      const auto [start, is_new] = starts_.try_emplace(task.placement->target, task.time);
      start->second = std::min(start->second, task.time);
    }
  }

  MemoryUse count(const Room& room) {
    std::vector<bool> counted(all_.weights.size());
    for (const Task& task : all_.tasks) {
      if (task.placement->target != target_) continue;
      for (const int32_t index : task.weights) {
        if (counted[index]) continue;
        counted[index] = true;
        use_.weights += all_.weights[index].bytes;
        use_.new_weights += all_.weights[index].cost(room);
      }
    }
    for (size_t f = 0; f < all_.flows.size(); ++f) add(f);
    measure_arena();
    return std::move(use_);
  }

 private:
  const Target& device(int target) const { return all_.plan_.targets[target]; }
  bool on_host(int target) const { return target < 0 || device(target).host_memory(); }

  /// Whether a value is sent as soon as it is made: to a peer that has not started.
  bool is_sent_early(int from, int to, int32_t time) const {
    return !on_host(from) && !on_host(to) && starts_.at(to) > time &&
           device(from).declarations == device(to).declarations;
  }

  void add(size_t index) {
    const Flow& flow = all_.flows[index];
    const int from = flow.producer < 0 ? -1 : all_.tasks[flow.producer].placement->target;
    const int32_t made = flow.producer < 0 ? 0 : all_.tasks[flow.producer].time;
    const bool here = from == target_;
    if (flow.inner || (!here && on_host(from) && on_host(target_))) return;
    int32_t owner = here ? flow.producer : -1;
    ArenaBlock block{flow.bytes, here ? (2 * made) + 1 : INT32_MAX, (2 * made) + 1};
    std::set<int> copied;
    for (const Read& read : flow.reads) {
      const int32_t time = all_.tasks[read.task].time;
      if (read.target == target_ || (here && on_host(read.target) && on_host(target_))) {
        if (owner < 0) owner = read.task;
        if (!here) block.first = std::min(block.first, 2 * time);
        block.last = std::max(block.last, (2 * time) + 1);
      } else if (here && copied.insert(on_host(read.target) ? -1 : read.target).second) {
        const bool early = is_sent_early(from, read.target, made);
        block.last = std::max(block.last, 2 * (early ? all_.steps_ : time));
      }
    }
    if (owner < 0) return;
    use_.values_known = use_.values_known && flow.known;
    if (here && flow.is_cache()) {
      use_.cache += flow.bytes;
      use_.cache_known = use_.cache_known && flow.known;
    }
    if (here ? flow.result : flow.past) {
      use_.held += pooled(flow.bytes);
      use_.held_by[owner] += pooled(flow.bytes);
      return;
    }
    if (!here && is_sent_early(from, target_, made)) block.first = (2 * made) + 1;
    const int32_t taken = here && flow.overwrites >= 0 ? block_of_[flow.overwrites] : -1;
    if (taken >= 0 && blocks_[taken].last == block.first) {
      blocks_[block_of_[index] = taken].last = block.last;
      return;
    }
    block_of_[index] = static_cast<int32_t>(blocks_.size());
    blocks_.push_back(block);
  }

  void measure_arena() {
    std::vector<ArenaBlock*> blocks;
    std::vector<uint64_t> live((2 * static_cast<size_t>(all_.steps_)) + 3);
    for (ArenaBlock& block : blocks_) {
      blocks.push_back(&block);
      live[block.first] += aligned(block.bytes);
      live[block.last + 1] -= aligned(block.bytes);
    }
    for (size_t moment = 1; moment < live.size(); ++moment) live[moment] += live[moment - 1];
    for (const Task& task : all_.tasks) use_.live_at.push_back(live[(2 * task.time) + 1]);
    if (!blocks.empty()) use_.arena = pooled(lay_out(blocks));
  }

  const Footprint& all_;
  int target_;
  std::map<int, int32_t> starts_;  ///< The time of each target's first step.
  std::vector<ArenaBlock> blocks_;
  std::vector<int32_t> block_of_;  ///< By flow.
  MemoryUse use_;
};

MemoryUse Footprint::on(int target, const Room& room) const {
  return Tally(*this, target).count(room);
}

}  // namespace bp
