#include "exec/constants.hpp"

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "base/shared_memory.hpp"
#include "device/queue.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Computed constants up to this size are kept until the program is made.
constexpr size_t kKeptBytes = size_t{64} << 10U;
/// Larger ones that will be asked for again are kept up to this total, and the latest in any case.
constexpr size_t kLargeKeptBytes = size_t{64} << 20U;

BufferPtr wrap(Bytes bytes) {
  BufferPtr buffer = wrap_host(const_cast<void*>(bytes.data), bytes.size, std::move(bytes.owner));
  buffer->read_only = true;
  return buffer;
}

BufferPtr host_buffer(const Constant& constant, ConstantBuffers& buffers) {
  BufferPtr buffer = buffers.find(constant.id, nullptr);
  if (!buffer) buffers.add(constant.id, buffer = buffers.on_host(constant.load()));
  return buffer;
}

size_t constant_bytes(const Value& value) {
  return byte_count(value.facts.dtype, *value.facts.fixed_shape());
}

}  // namespace

BufferPtr ConstantBuffers::on_host(Bytes bytes) const {
  if (!shares_) return wrap(std::move(bytes));
  const std::shared_ptr<void> block = shared_block(bytes.size, SharedUse::constant);
  if (bytes.size > 0) std::memcpy(block.get(), bytes.data, bytes.size);
  return wrap({block.get(), bytes.size, block});
}

BufferPtr ConstantBuffers::find(uint64_t id, const Device* device) const {
  const std::scoped_lock lock(mutex_);
  const auto found = buffers_.find({id, device});
  return found == buffers_.end() ? nullptr : found->second.lock();
}

void ConstantBuffers::add(uint64_t id, const BufferPtr& buffer) {
  const std::scoped_lock lock(mutex_);
  buffers_[{id, buffer->device().get()}] = buffer;
}

void ConstantBuffers::forget_unused() {
  const std::scoped_lock lock(mutex_);
  std::erase_if(buffers_, [](const auto& entry) { return entry.second.expired(); });
}

uint64_t ConstantBuffers::list(const Device& device, std::set<uint64_t>& ids) const {
  // Letting go of a buffer may call its plugin, so that happens after the lock.
  std::vector<std::pair<uint64_t, std::weak_ptr<Buffer>>> found;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, buffer] : buffers_) {
      if (key.second == &device) found.emplace_back(key.first, buffer);
    }
  }
  uint64_t bytes = 0;
  for (const auto& [id, entry] : found) {
    const BufferPtr buffer = entry.lock();
    if (!buffer) continue;
    ids.insert(id);
    bytes += buffer->size();
  }
  return bytes;
}

bool is_costly_to_fold(const GraphPlan& plan) {
  constexpr size_t kMostGrowth = 16;  // From 2-bit weights to f32.
  constexpr size_t kMostExtraBytes = size_t{4} << 20U;
  const Graph& graph = plan.graph;
  // For each computed constant, the size of the largest stored one that it comes from.
  std::vector<size_t> sources(graph.values.size());
  size_t extra = 0;
  for (size_t n = 0; n < graph.nodes.size(); ++n) {
    if (plan.placements[n].role != Role::constant) continue;
    const Node& node = graph.nodes[n];
    size_t source = 0;
    for (const ValueId id : node.inputs) {
      if (id == kAbsent) continue;
      source = std::max(source, graph[id].data ? constant_bytes(graph[id]) : sources[id]);
    }
    for (const ValueId id : node.outputs) {
      if (id == kAbsent) continue;
      sources[id] = source;
      extra += std::max(constant_bytes(graph[id]), kMostGrowth * source) - (kMostGrowth * source);
    }
    if (extra > kMostExtraBytes || node.def->is(kHeavy)) return true;
  }
  return false;
}

std::vector<BufferPtr> hold_weights(const GraphPlan& plan, ConstantBuffers& buffers) {
  std::vector<BufferPtr> held;
  each_graph(plan, [&](const GraphPlan& each) {
    const auto hold = [&](ValueId id) {
      if (id != kAbsent && each.graph[id].data)
        held.push_back(host_buffer(*each.graph[id].data, buffers));
    };
    for (const Node& node : each.graph.nodes) std::ranges::for_each(node.inputs, hold);
    std::ranges::for_each(each.graph.outputs, hold);
  });
  return held;
}

Bytes evaluated_bytes(const Facts& facts) {
  const std::optional<Shape> shape = facts.fixed_shape();
  if (!shape || !facts.evaluated() ||
      (facts.ints && !std::ranges::all_of(*facts.ints, &Dim::is_constant))) {
    fail(BP_FAILED, "shape arithmetic did not come out as constants");
  }
  const size_t size = byte_count(facts.dtype, *shape);
  const std::shared_ptr<void> block = allocate_aligned(size);
  for (size_t i = 0; i < element_count(*shape); ++i) {
    if (facts.ints) {
      store_int(facts.dtype, block.get(), i, facts.ints->at(i).value());
    } else {
      store_real(facts.dtype, block.get(), i, facts.reals->at(i));
    }
  }
  return {block.get(), size, block};
}

/// The inputs of one constant node, for its kernel.
class GraphConstants::Operands : public ConstantSource {
 public:
  Operands(GraphConstants& outer, const Computed& computed) : outer_(outer), computed_(computed) {}

  ConstantPtr constant(ValueId value) override {
    auto copy = std::make_shared<Constant>(*outer_.constant(value));
    copy->load = [bytes = computed_.at(value)] { return bytes; };
    return copy;
  }
  BufferPtr buffer(const Constant& constant, const DevicePtr& /*device*/,
                   Bytes /*loaded*/) override {
    return wrap(constant.load());
  }

 private:
  GraphConstants& outer_;
  const Computed& computed_;
};

GraphConstants::GraphConstants(const GraphPlan& plan, const Uses& uses,
                               std::span<const DevicePtr> devices, ConstantBuffers& buffers,
                               GraphCachePtr blobs)
    : plan_(plan), devices_(devices), buffers_(buffers), blobs_(std::move(blobs)), uses_(uses) {}

ConstantPtr GraphConstants::constant(ValueId value) {
  const Value& known = plan_.graph[value];
  if (known.data) {
    const BufferPtr held = buffers_.find(known.data->id, nullptr);
    if (!held) return known.data;
    return std::make_shared<Constant>(
        Constant{known.data->dtype, known.data->shape, known.data->id,
                 [held] { return Bytes{held->address().buffer, held->size(), held}; }});
  }
  ConstantPtr& lazy = lazy_[value];
  if (!lazy) {
    lazy = std::make_shared<Constant>(Constant{known.facts.dtype, *known.facts.fixed_shape(),
                                               new_constant_id(),
                                               [this, value] { return compute(value); }});
  }
  return lazy;
}

BufferPtr GraphConstants::buffer(const Constant& constant, const DevicePtr& device, Bytes loaded) {
  BufferPtr result = buffers_.find(constant.id, device.get());
  if (result) return result;
  if (loaded.data == nullptr) loaded = constant.load();
  result = device ? wrap(std::move(loaded)) : buffers_.on_host(std::move(loaded));
  if (device) {
    const BufferPtr host =
        std::exchange(result, device->memory()->allocate(result->size(), /*exact=*/true));
    copy_now(result->address(), host->address(), host->size());
  }
  buffers_.add(constant.id, result);
  return result;
}

BufferPtr GraphConstants::charge(const Constant& constant, Device& device, bool packed) {
  const std::shared_ptr<Memory> memory = device.memory();
  std::weak_ptr<Buffer>& known = charges_[{constant.id, memory.get(), packed}];
  BufferPtr result = known.lock();
  if (result) return result;
  known = result = memory->charge(byte_count(constant.dtype, constant.shape));
  // Under an id of its own, since no other plan can use it.
  buffers_.add(new_constant_id(), result);
  return result;
}

Bytes GraphConstants::compute(ValueId value) {
  // The nodes that it needs, and how often they read each value.
  std::vector<int32_t> nodes;
  std::unordered_set<int32_t> seen;
  std::unordered_map<ValueId, size_t> reads{{value, 1}};
  for (std::vector<ValueId> open{value}; !open.empty();) {
    const ValueId next = open.back();
    open.pop_back();
    const int32_t node = uses_.producer[next];
    if (node < 0 || kept_.contains(next) || !seen.insert(node).second) continue;
    nodes.push_back(node);
    for (const ValueId input : plan_.graph.nodes[node].inputs) {
      if (input != kAbsent && reads[input]++ == 0) open.push_back(input);
    }
  }
  std::ranges::sort(nodes);
  Computed computed;
  for (const auto& [id, count] : reads) {
    if (const auto found = kept_.find(id); found != kept_.end()) computed.insert(*found);
  }
  for (const int32_t node : nodes) {
    while (large_bytes_ > kLargeKeptBytes &&
           uses_.producer[large_.front()] != uses_.producer[large_.back()]) {
      large_bytes_ -= kept_.extract(large_.front()).mapped().size;
      large_.pop_front();
    }
    compute_node(node, computed);
    for (const ValueId input : plan_.graph.nodes[node].inputs) {
      if (input != kAbsent && --reads[input] == 0) computed.erase(input);
    }
  }
  return computed.at(value);
}

void GraphConstants::keep(ValueId value, const Bytes& bytes) {
  const bool again = uses_.readers[value].size() > 1 ||
                     plan_.graph.nodes[uses_.producer[value]].outputs.size() > 1;
  if (bytes.size > kKeptBytes && !again) return;
  if (!kept_.try_emplace(value, bytes).second || bytes.size <= kKeptBytes) return;
  large_.push_back(value);
  large_bytes_ += bytes.size;
}

void GraphConstants::compute_node(int32_t index, Computed& computed) {
  const Node& node = plan_.graph.nodes[index];
  for (const ValueId input : node.inputs) {
    if (input == kAbsent || computed.contains(input)) continue;
    computed[input] = constant(input)->load();
  }
  if (plan_.placements[index].row != nullptr) run_kernel(index, computed);
  for (const ValueId output : node.outputs) {
    if (output == kAbsent) continue;
    if (!computed.contains(output)) {
      Bytes bytes = node.def->is(kView) ? computed.at(node.inputs[0])
                                        : evaluated_bytes(plan_.graph[output].facts);
      computed[output] = std::move(bytes);
    }
    keep(output, computed[output]);
  }
}

void GraphConstants::run_kernel(int32_t index, Computed& computed) {
  const Placement& placement = plan_.placements[index];
  Kernel kernel(devices_[placement.target], plan_,
                {{index}, index, *placement.row->kernel, false, {}}, blobs_);
  Frame frame;
  std::shared_ptr<const KernelState> specialized;
  bool empty = true;
  try {
    Operands operands(*this, computed);
    kernel.prepare(operands);
    frame = kernel.frame([&](ValueId id) -> const Facts& { return plan_.graph[id].facts; });
    for (size_t i = 0; i < kernel.abi().entries().size(); ++i) {
      const AbiGraph::Entry& entry = kernel.abi().entries()[i];
      if (!entry.output) continue;
      const Facts& facts = plan_.graph[entry.value].facts;
      const size_t size = byte_count(facts.dtype, *facts.fixed_shape());
      const BufferPtr buffer = kernel.device()->memory()->allocate(size);
      frame[i].buffer = buffer->address().buffer;
      computed[entry.value] = {frame[i].buffer, size, buffer};
      empty = empty && size == 0;
    }
    if (empty) return;
    specialized = kernel.specialize(frame, {});
  } catch (const Error& error) {
    Refused refused;
    if (kernel.note_refusal(error, refused.refusals)) throw std::move(refused);
    throw;
  }
  const BufferPtr scratch =
      kernel.device()->memory()->allocate(specialized ? specialized->scratch_bytes : 0);
  Queue queue(kernel.device());
  KernelServices services(kernel);
  bp_call call = kernel.call(frame, specialized.get(), services);
  call.queue = queue.handle();
  call.scratch = scratch->address().buffer;
  kernel.run(call);
  queue.finish();
}

}  // namespace bp
