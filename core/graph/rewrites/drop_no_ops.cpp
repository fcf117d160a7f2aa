#include <algorithm>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

bool all_are(const std::optional<Shape>& elements, int64_t wanted) {
  return elements && std::ranges::count(*elements, wanted) == std::ssize(*elements);
}

/// The value that a Cast gives back, if it has no effect or undoes a widening.
ValueId before_cast(const Editor& editor, const Node& node) {
  const ValueId input = node.inputs[0];
  const DType to = editor.dtype(node.outputs[0]);
  if (editor.dtype(input) == to && to != DType::unknown) return input;
  const Node* inner = editor.producer(input, "Cast");
  const bool widened = contains(kHalves, to) && editor.dtype(input) == DType::f32;
  return inner && widened && editor.dtype(inner->inputs[0]) == to ? inner->inputs[0] : kAbsent;
}

/// The value that a chain of views ends up with the shape of.
ValueId before_views(const Editor& editor, const Node& node) {
  const Node* view = &node;
  for (int step = 0; step < kMaxLookBack && is_view(view); ++step) {
    if (editor.same_shape(view->inputs[0], node.outputs[0])) return view->inputs[0];
    view = editor.producer(view->inputs[0]);
  }
  return kAbsent;
}

/// An earlier value that the node's output is equal to; kAbsent if there is none.
ValueId passed_on(const Editor& editor, const Node& node) {
  if (node.op == "Identity") return node.inputs[0];
  if (node.op == "Cast" || node.op == "CastLike") return before_cast(editor, node);
  if (is_view(&node)) return before_views(editor, node);
  for (const char* op : {"Mul", "Div", "Pow", "And"}) {
    const auto match = with_number(editor, &node, op);
    if (match && match->number == 1) return match->value;
  }
  const bool alone = node.inputs.size() == 1 && is_one_of(node.op, {"Concat", "Sum", "Max", "Min"});
  const bool unpadded = node.op == "Pad" && all_are(editor.numbers(node.input(1)), 0);
  const bool forwards =
      node.op == "Slice" && (node.input(4) == kAbsent || all_are(editor.numbers(node.input(4)), 1));
  const bool whole = (forwards || is_one_of(node.op, {"Expand", "Tile"})) &&
                     editor.same_shape(node.inputs[0], node.outputs[0]);
  return alone || unpadded || whole ? node.inputs[0] : kAbsent;
}

bool drop_dropout(Editor& editor, const Node& node) {
  if (node.input(2) != kAbsent && editor.number(node.input(2)) != 0) return false;
  ValueIds outputs = {node.inputs[0]};
  if (node.output(1) != kAbsent) {
    outputs.push_back(editor.filled(editor.op("Shape", {node.inputs[0]}), DType::boolean, 1));
  }
  return editor.replace(outputs);
}

}  // namespace

bool drop_no_ops(Editor& editor, const Node& node) {
  if (node.op == "Dropout") return drop_dropout(editor, node);
  if (const ValueId same = passed_on(editor, node); same != kAbsent) return editor.replace(same);
  if (node.op != "CastLike" || editor.dtype(node.outputs[0]) == DType::unknown) return false;
  Node cast = node;
  cast.op = "Cast";
  const auto to = static_cast<int64_t>(editor.dtype(node.outputs[0]));
  const ValueId result = editor.copy(cast, {node.inputs[0]}, {{"to", to}})[0];
  return editor.replace(result, result);
}

}  // namespace bp
