#include "exec/work.hpp"

#include <algorithm>

#include "device/device.hpp"
#include "exec/kernel.hpp"
#include "exec/multiply_adds.hpp"

namespace bp {
namespace {

std::span<const int64_t> shape_of(const bp_value& value) {
  return {value.shape, static_cast<size_t>(std::max(value.rank, 0))};
}

double bytes_of(const bp_value& value) {
  return elements_of(value) * static_cast<double>(bits(static_cast<DType>(value.dtype))) / 8;
}

/// A lookup reads no more of its table than it picks.
double bytes_read(const bp_graph& graph, int32_t entry) {
  const bp_value& value = *graph.values[entry];
  double elements = 0;
  for (const bp_node* node : std::span(graph.nodes, graph.num_nodes)) {
    const std::span inputs(node->inputs, node->num_inputs);
    if (std::ranges::count(inputs, entry) == 0) continue;
    const std::string_view op = node->op;
    const bool picks = op.starts_with("Gather") || op == "Slice";
    if (!picks || inputs[0] != entry || node->outputs[0] < 0) return bytes_of(value);
    elements += elements_of(*graph.values[node->outputs[0]]);
  }
  return bytes_of(value) * std::min(1.0, elements / std::max(elements_of(value), 1.0));
}

}  // namespace

Work kernel_work(const Kernel& kernel, const bp_graph& graph) {
  Work work;
  work.name = kernel.lead().name;
  work.op = kernel.ops();
  work.device = kernel.device()->name();
  work.queued = kernel.space() != nullptr;
  const auto entries = kernel.abi().entries();
  for (int32_t e = 0; e < std::ssize(entries); ++e) {
    if (entries[e].produced && !entries[e].output) continue;
    const bp_value& value = *graph.values[e];
    (entries[e].output ? work.outputs : work.inputs)
        .push_back(concat(static_cast<DType>(value.dtype), shape_of(value)));
    work.bytes += entries[e].output ? bytes_of(value) : bytes_read(graph, e);
  }
  for (const bp_node* node : std::span(graph.nodes, graph.num_nodes))
    work.multiply_adds += multiply_adds(graph, *node);
  return work;
}

Work transfer_work(std::string_view value, size_t bytes, const Device* from, const Device* to) {
  const auto name = [](const Device* device) {
    return device == nullptr ? "host" : device->name();
  };
  Work work;
  work.name = value;
  work.op = "copy";
  work.device = concat(name(from), " -> ", name(to));
  work.bytes = static_cast<double>(bytes);
  work.is_transfer = true;
  work.queued = from != nullptr || to != nullptr;
  return work;
}

}  // namespace bp
