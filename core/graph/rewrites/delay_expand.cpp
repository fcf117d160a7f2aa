#include <algorithm>

#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

bool broadcasts(const Node& node) {
  return is_one_of(node.op, {"Add", "Sub", "Mul", "Div", "Where", "And", "Or", "Not", "Cast",
                             "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"});
}

/// Transformers spells a mask that is true everywhere as arange(length) >= 0.
bool compare_range(Editor& editor, const Node& node) {
  const Node* range = editor.producer(behind_views(editor, node.inputs[0]), "Range");
  const auto bound = editor.numbers(node.inputs[1]);
  if (range == nullptr || !bound || bound->size() != 1) return false;
  const auto start = editor.numbers(range->inputs[0]);
  if (!start || start->front() < bound->front() || editor.number(range->inputs[2]) <= 0) {
    return false;
  }
  if (editor.rank(node.outputs[0]) < 0) return false;
  const ValueId shape = editor.shape(editor.dims(node.outputs[0]));
  if (shape == kAbsent) return false;
  const ValueId all = editor.op("Expand", {editor.scalar(DType::boolean, 1), shape});
  return editor.replace(all, all);
}

}  // namespace

bool delay_expand(Editor& editor, const Node& node) {
  if (node.op == "GreaterOrEqual" && compare_range(editor, node)) return true;
  if (!broadcasts(node)) return false;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    ValueIds inputs = node.inputs;
    ValueIds shapes;
    while (const Node* expand = editor.producer(inputs[i], "Expand")) {
      if (std::ssize(shapes) == kMaxLookBack) break;
      inputs[i] = expand->inputs[0];
      shapes.push_back(expand->inputs[1]);
    }
    if (shapes.empty()) continue;

    const ValueId work = editor.copy(node, inputs)[0];
    if (editor.same_shape(work, node.outputs[0])) return editor.replace(work, work);
    const auto numbers =
        std::ranges::count_if(inputs, [&](ValueId v) { return editor.number(v).has_value(); });
    if (std::ssize(inputs) - numbers > 1) continue;
    ValueId result = work;
    for (const ValueId shape : shapes) result = editor.op("Expand", {result, shape});
    return editor.replace(result, work);
  }
  return false;
}

}  // namespace bp
