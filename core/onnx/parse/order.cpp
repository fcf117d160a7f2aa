// Sorting a file's nodes, which ONNX requires to be in order but some writers leave otherwise.
#include <algorithm>
#include <unordered_map>

#include "base/error.hpp"
#include "onnx/parse/messages.hpp"

namespace bp::onnx {
namespace {

/// The index of the node that defines each name, or one of the two below.
using Definitions = std::unordered_map<std::string_view, size_t>;
constexpr size_t kGiven = SIZE_MAX;
constexpr size_t kOuter = SIZE_MAX - 1;

Definitions find_definitions(const GraphProto& graph) {
  Definitions definitions;
  definitions.reserve(graph.nodes.size() + graph.initializers.size());
  const auto define = [&](std::string_view name, size_t node) {
    if (!name.empty() && !definitions.emplace(name, node).second) {
      fail(BP_INVALID, "the value ", quote(name), " is defined twice");
    }
  };
  for (const ValueInfo& input : graph.inputs) define(input.name, kGiven);
  for (const TensorProto& tensor : graph.initializers) definitions.emplace(tensor.name, kGiven);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    for (const std::string_view output : graph.nodes[index].outputs) define(output, index);
  }
  return definitions;
}

/// For each node, the nodes that it reads: those of node i are at starts[i] to starts[i + 1].
struct Edges {
  std::vector<size_t> starts, producers;
};

/// Also sets the graph's outer names.
Edges find_edges(GraphProto& graph) {
  Definitions definitions = find_definitions(graph);
  Edges edges;
  const auto read = [&](std::string_view name) {
    if (name.empty()) return;
    const auto [found, is_new] = definitions.try_emplace(name, kOuter);
    if (is_new) graph.outer_names.push_back(name);
    if (found->second < kOuter) edges.producers.push_back(found->second);
  };
  for (const NodeProto& node : graph.nodes) {
    edges.starts.push_back(edges.producers.size());
    std::ranges::for_each(node.inputs, read);
    for (const AttributeProto& attribute : node.attributes) {
      if (attribute.graph) std::ranges::for_each(attribute.graph->outer_names, read);
    }
  }
  edges.starts.push_back(edges.producers.size());
  for (const ValueInfo& output : graph.outputs) read(output.name);
  return edges;
}

}  // namespace

void order_nodes(GraphProto& graph) {
  enum class State : uint8_t { unseen, open, placed };
  const Edges edges = find_edges(graph);
  std::vector<State> states(graph.nodes.size(), State::unseen);
  std::vector<size_t> next_edge = edges.starts;
  std::vector<size_t> stack;
  for (size_t root = 0; root < graph.nodes.size(); ++root) {
    if (states[root] == State::unseen) stack.push_back(root);
    while (!stack.empty()) {
      const size_t index = stack.back();
      states[index] = State::open;
      if (next_edge[index] == edges.starts[index + 1]) {
        states[index] = State::placed;
        graph.order.push_back(index);
        stack.pop_back();
        continue;
      }
      const size_t producer = edges.producers[next_edge[index]++];
      if (states[producer] == State::unseen) stack.push_back(producer);
      if (states[producer] == State::open) {
        const NodeProto& node = graph.nodes[producer];
        fail(BP_INVALID, "the graph has a cycle through node ",
             quote(node.name.empty() ? node.outputs[0] : node.name), " (", printable(node.op), ")");
      }
    }
  }
}

}  // namespace bp::onnx
