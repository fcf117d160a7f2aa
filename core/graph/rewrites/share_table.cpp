// A tied embedding is the output layer's weights behind a Reshape. Read directly, they are one
// constant, which a device keeps once.
#include "graph/rewrites/rules.hpp"

namespace bp {

bool share_table(Editor& editor, const Node& node) {
  if (node.op != "GatherBlockQuantized") return false;
  const Node* view = editor.producer(node.inputs[0], "Reshape");
  if (view == nullptr || editor.rank(node.inputs[0]) != 2 || editor.rank(view->inputs[0]) != 3 ||
      editor.rank(node.inputs[2]) != 2 ||
      editor.dims(view->inputs[0])[0] != editor.dims(node.inputs[0])[0]) {
    return false;
  }
  ValueIds inputs = node.inputs;
  inputs[0] = view->inputs[0];
  const ValueId result = editor.copy(node, inputs)[0];
  return editor.replace(result, result);
}

}  // namespace bp
