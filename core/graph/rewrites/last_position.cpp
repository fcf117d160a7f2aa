#include "base/error.hpp"
#include "graph/op_table.hpp"
#include "graph/rewrite.hpp"

namespace bp {

void keep_last_position(Graph& graph, size_t output) {
  ValueId& result = graph.outputs[output];
  const std::string name = graph[result].name;
  const int rank = graph[result].facts.rank();
  if (rank == 0 || rank == 1) {
    fail(BP_INVALID, "last_only needs an output of [..., position, features], and ", quote(name),
         " has the shape ", *graph[result].facts.shape);
  }
  const auto add = [&](const char* op, Shape shape, int64_t operand) -> Node& {
    Node node;
    node.op = op;
    node.name = concat(name, "/last_only/", op);
    node.inputs = {result, graph.add_constant(
                               concat(node.name, ":1"),
                               constant_from_ints(DType::i64, std::move(shape), {&operand, 1}))};
    node.outputs = {result = graph.add_value(node.name)};
    return graph.nodes.emplace_back(std::move(node));
  };
  // In this form, pick_rows_early moves it up the graph.
  add("Gather", {}, -1).attributes["axis"] = Shape{-2};
  add("Unsqueeze", {1}, -2);
  for (Node& node : std::span(graph.nodes).last(2)) {
    complete(node);
    infer_outputs(graph, node);
  }
}

}  // namespace bp
