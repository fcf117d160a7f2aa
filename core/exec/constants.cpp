#include "exec/constants.hpp"

#include <algorithm>
#include <unordered_set>

#include "device/queue.hpp"
#include "graph/op_table.hpp"

namespace bp {
namespace {

/// Computed constants up to this size are kept until the program is made.
constexpr size_t kKeptBytes = size_t{64} << 10U;

BufferPtr wrap(Bytes bytes) {
  BufferPtr buffer = wrap_host(const_cast<void*>(bytes.data), bytes.size, std::move(bytes.owner));
  buffer->read_only = true;
  return buffer;
}

/// Weights leave part of a device's memory for the values of a run.
void check_room(Device& device, size_t bytes) {
  constexpr uint64_t kLargestReserve = uint64_t{1} << 30U;
  const uint64_t reserve = std::min(device.target().info.memory_total / 4, kLargestReserve);
  const std::optional<uint64_t> available = device.memory()->available();
  if (!available || *available >= bytes + reserve) return;
  fail(BP_OUT_OF_MEMORY, "its weights (", byte_size(bytes), ") do not fit on ", device.name(),
       ", which has ", byte_size(*available), " free and keeps ", byte_size(reserve),
       " for running");
}

}  // namespace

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
                               std::span<const DevicePtr> devices, ConstantBuffers& buffers)
    : plan_(plan), devices_(devices), buffers_(buffers), uses_(uses) {}

ConstantPtr GraphConstants::constant(ValueId value) {
  const Value& known = plan_.graph[value];
  if (known.data) return known.data;
  ConstantPtr& lazy = lazy_[value];
  if (!lazy) {
    lazy = std::make_shared<Constant>(Constant{known.facts.dtype, *known.facts.fixed_shape(),
                                               new_constant_id(),
                                               [this, value] { return compute(value); }});
  }
  return lazy;
}

BufferPtr GraphConstants::buffer(const Constant& constant, const DevicePtr& device, Bytes loaded) {
  std::weak_ptr<Buffer>& shared = buffers_[{constant.id, device.get()}];
  BufferPtr result = shared.lock();
  if (result) return result;
  if (device) check_room(*device, byte_count(constant.dtype, constant.shape));
  result = wrap(loaded.data == nullptr ? constant.load() : std::move(loaded));
  if (device) {
    const BufferPtr host = std::exchange(result, device->memory()->allocate(result->size()));
    copy_now(result->address(), host->address(), host->size());
  }
  shared = result;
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
    if (node < 0 || small_.contains(next) || !seen.insert(node).second) continue;
    nodes.push_back(node);
    for (const ValueId input : plan_.graph.nodes[node].inputs) {
      if (input != kAbsent && reads[input]++ == 0) open.push_back(input);
    }
  }
  std::ranges::sort(nodes);
  Computed computed;
  for (const int32_t node : nodes) {
    compute_node(node, computed);
    for (const ValueId input : plan_.graph.nodes[node].inputs) {
      if (input != kAbsent && --reads[input] == 0) computed.erase(input);
    }
  }
  return nodes.empty() ? small_.at(value) : computed.at(value);
}

void GraphConstants::compute_node(int32_t index, Computed& computed) {
  const Node& node = plan_.graph.nodes[index];
  for (const ValueId input : node.inputs) {
    if (input == kAbsent || computed.contains(input)) continue;
    computed[input] = plan_.graph[input].data ? plan_.graph[input].data->load() : small_.at(input);
  }
  if (plan_.placements[index].row != nullptr) run_kernel(index, computed);
  for (const ValueId output : node.outputs) {
    if (output == kAbsent) continue;
    if (!computed.contains(output)) {
      Bytes bytes = node.def->is(kView) ? computed.at(node.inputs[0])
                                        : evaluated_bytes(plan_.graph[output].facts);
      computed[output] = std::move(bytes);
    }
    if (computed[output].size <= kKeptBytes) small_[output] = computed[output];
  }
}

void GraphConstants::run_kernel(int32_t index, Computed& computed) {
  const Placement& placement = plan_.placements[index];
  Kernel kernel(devices_[placement.target], plan_,
                {{index}, index, *placement.row->kernel, false, {}});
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
