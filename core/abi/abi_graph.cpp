#include "abi/abi_graph.hpp"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "graph/ops/history.hpp"

namespace bp {

bool reads_on_host(const Node& node, const bp_op* row, size_t input) {
  if (node.def != nullptr && node.def->input(input).shape_input) return true;
  return row != nullptr && input < 64 && ((row->host_inputs >> input) & 1U) != 0;
}

AbiGraph::AbiGraph(const Graph& graph, std::span<const Member> members,
                   const std::function<bool(ValueId)>& needed_outside)
    : nodes_(members.size()) {
  // For each value, its entries on the device and on the host, plus one.
  std::unordered_map<ValueId, std::array<int32_t, 2>> known;
  const auto index_of = [&](const Entry& entry) {
    if (entry.value == kAbsent) return -1;
    int32_t& place = known[entry.value][entry.host ? 1 : 0];
    if (place == 0) {
      entries_.push_back(entry);
      place = static_cast<int32_t>(entries_.size());
    }
    return place - 1;
  };
  for (size_t m = 0; m < members.size(); ++m) {
    Member member = members[m];
    if (member.row != nullptr && member.row->version < BP_OPSET && member.node->def != nullptr) {
      downgrade(graph, downgraded_.emplace_back(*member.node), member.row->version);
      member.node = &downgraded_.back();
    }
    const Node& node = *member.node;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      nodes_[m].inputs.push_back(index_of({node.inputs[i], reads_on_host(node, member.row, i)}));
    }
    for (const ValueId output : node.outputs) {
      const bool needed = output != kAbsent && !member.foldable && needed_outside(output);
      nodes_[m].outputs.push_back(index_of({output, false, true, needed}));
    }
    describe(member, nodes_[m]);
    node_list_.push_back(&nodes_[m].raw);
  }
}

AbiGraph::AbiGraph(const Graph& graph, const Node& node, const bp_op* row)
    : AbiGraph(graph, std::array{Member{&node, row}}, [](ValueId) { return true; }) {}

const AbiGraph::Entry& AbiGraph::entry(int32_t index) const {
  if (index < 0 || index >= std::ssize(entries_)) {
    fail(BP_INVALID, "value ", index, " is not in the kernel's graph");
  }
  return entries_[index];
}

const bp_attribute* AbiGraph::describe(const std::string& name, const Attribute& attribute) {
  AttributeStore& store = attributes_.emplace_back();
  bp_attribute& raw = store.raw;
  raw.size = sizeof raw;
  raw.name = name.c_str();
  if (const auto* ints = std::get_if<std::vector<int64_t>>(&attribute)) {
    raw.kind = BP_ATTR_INTS;
    raw.count = ints->size();
    raw.ints = ints->data();
  } else if (const auto* floats = std::get_if<std::vector<float>>(&attribute)) {
    raw.kind = BP_ATTR_FLOATS;
    raw.count = floats->size();
    raw.floats = floats->data();
  } else if (const auto* strings = std::get_if<std::vector<std::string>>(&attribute)) {
    store.strings.reserve(strings->size());
    for (const std::string& text : *strings) store.strings.push_back(text.c_str());
    raw.kind = BP_ATTR_STRINGS;
    raw.count = strings->size();
    raw.strings = store.strings.data();
  } else {
    const Constant& tensor = *std::get<ConstantPtr>(attribute);
    store.bytes = tensor.load();
    store.tensor = {sizeof(bp_value),
                    static_cast<bp_dtype>(tensor.dtype),
                    BP_VALUE_CONSTANT | BP_VALUE_HOST,
                    static_cast<int32_t>(tensor.shape.size()),
                    tensor.shape.data(),
                    nullptr,
                    const_cast<void*>(store.bytes.data),
                    0,
                    tensor.id};
    raw.kind = BP_ATTR_TENSOR;
    raw.count = 1;
    raw.tensor = &store.tensor;
  }
  return &raw;
}

void AbiGraph::describe(const Member& member, NodeStore& store) {
  const Node& node = *member.node;
  for (const auto& [name, attribute] : node.attributes) {
    store.attributes.push_back(describe(name, attribute));
  }
  const size_t separator = node.op.rfind("::");
  const bool has_domain = separator != std::string::npos;
  if (has_domain) store.domain = node.op.substr(0, separator);
  uint32_t flags = 0;
  if (node.channels_last) flags |= BP_NODE_CHANNELS_LAST;
  if (member.foldable) flags |= BP_NODE_FOLDABLE;
  if (node.tf32) flags |= BP_NODE_TF32;
  store.raw = {sizeof(bp_node),
               node.name.c_str(),
               store.domain.c_str(),
               node.op.c_str() + (has_domain ? separator + 2 : 0),
               flags,
               store.inputs.size(),
               store.inputs.data(),
               store.outputs.size(),
               store.outputs.data(),
               store.attributes.size(),
               store.attributes.data()};
}

Frame::Frame(const AbiGraph& abi, const std::function<const Facts&(ValueId)>& facts) {
  size_t total_rank = 0;
  for (const auto& entry : abi.entries()) total_rank += std::max(facts(entry.value).rank(), 0);
  dims_.reserve(total_rank + 1);
  values_.reserve(abi.entries().size());
  value_list_.reserve(abi.entries().size());
  for (const auto& entry : abi.entries()) {
    const Facts& known = facts(entry.value);
    bp_value& value = values_.emplace_back();
    value.size = sizeof value;
    value.dtype = static_cast<bp_dtype>(known.dtype);
    value.flags = (entry.host ? BP_VALUE_HOST : 0) | (entry.output ? BP_VALUE_OUTPUT : 0);
    value.rank = known.rank();
    value.shape = dims_.data() + dims_.size();
    for (int axis = 0; axis < value.rank; ++axis) dims_.push_back((*known.shape)[axis].value());
    value_list_.push_back(&value);
  }
  graph_ = {sizeof graph_, abi.nodes().size(), abi.nodes().data(), values_.size(),
            value_list_.data()};
}

Frame::Frame(const AbiGraph& abi, const Graph& graph)
    : Frame(abi, [&](ValueId id) -> const Facts& { return graph[id].facts; }) {
  for (size_t i = 0; i < values_.size(); ++i) {
    const Value& value = graph[abi.entries()[i].value];
    if (!value.constant) continue;
    values_[i].flags |= BP_VALUE_CONSTANT;
    values_[i].constant_id = value.data ? value.data->id : new_constant_id();
  }
}

bp_call make_call(const Target& target, const bp_kernel* kernel, const Frame& frame,
                  CallServices& services) {
  bp_call call{};
  call.size = sizeof call;
  call.graph = frame.graph();
  call.device_info = &target.info;
  call.instance = target.declarations->instance;
  call.data = kernel == nullptr ? nullptr : kernel->data;
  call.core = &services;
  return call;
}

const void* PlanningServices::constant(int32_t value) {
  const ConstantPtr& data = graph_[abi_.entry(value).value].data;
  if (data && element_count(data->shape) <= kSmallTensor) {
    try {
      return loaded_.emplace_back(data->load()).data;
    } catch (const Error& error) {
      if (error.status() != BP_UNAVAILABLE) throw;
    }
  }
  fail(BP_UNSUPPORTED, "only small stored constants can be read while planning");
}

}  // namespace bp
