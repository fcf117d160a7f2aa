#include "graph/op_table.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {

bool inline_branch(Editor& editor, const Node& node) {
  const auto condition = node.op == "If" ? editor.number(node.inputs[0]) : std::nullopt;
  if (!condition) return false;
  const Graph& body = node.bodies[*condition != 0 ? 0 : 1];
  Graph& graph = editor.graph();

  ValueIds outer(body.values.size(), kAbsent);
  for (size_t i = 1; i <= node.captures; ++i) {
    outer[body.inputs[body.inputs.size() - i]] = node.inputs[node.inputs.size() - i];
  }
  const auto move_out = [&](ValueIds& values) {
    for (ValueId& value : values) {
      if (value == kAbsent) continue;
      if (outer[value] == kAbsent) {
        outer[value] = static_cast<ValueId>(graph.values.size());
        graph.values.push_back(body[value]);
      }
      value = outer[value];
    }
  };
  std::vector<Node> nodes = body.nodes;
  for (Node& inner : nodes) {
    move_out(inner.inputs);
    move_out(inner.outputs);
  }

  // The branch's facts are inferred again, so its results are passed on by nodes that come after
  // it.
  ValueIds results = body.outputs;
  move_out(results);
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i] == kAbsent) continue;
    Node& pass = nodes.emplace_back(make_node("Identity", {results[i]}, 1, node.name));
    pass.def = find_op(pass.op);
    pass.outputs = {node.outputs[i]};
  }
  editor.insert(std::move(nodes));
  return editor.replace(ValueIds());
}

}  // namespace bp
