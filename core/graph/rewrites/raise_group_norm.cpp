// An InstanceNormalization between views that gather its channels into groups. A scale and a bias
// by channel that follow then join it.
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

bool raise_views(Editor& editor, const Node& node) {
  const Node* norm = editor.producer(node.inputs[0], "InstanceNormalization");
  const Node* view = norm ? editor.producer(norm->inputs[0], "Reshape") : nullptr;
  if (view == nullptr || !editor.same_shape(view->inputs[0], node.outputs[0])) return false;
  const ValueId x = view->inputs[0];
  const Dims whole = editor.dims(x);
  const Dims grouped = editor.dims(norm->inputs[0]);
  if (editor.dtype(x) == DType::f64 || whole.size() < 3 || grouped.size() < 3 ||
      whole[0] != grouped[0] || !whole[1].is_constant() || !grouped[1].is_constant()) {
    return false;
  }
  const int64_t channels = whole[1].value();
  const int64_t groups = grouped[1].value();
  if (groups == 0 || channels == 0 || channels % groups != 0) return false;
  const auto repeated = [&](ValueId list) {
    const ValueId column = editor.op("Reshape", {list, editor.list({groups, 1})});
    const ValueId table = editor.op("Expand", {column, editor.list({groups, channels / groups})});
    return editor.op("Reshape", {table, editor.list({channels})});
  };
  const ValueId result =
      editor.op("GroupNormalization", {x, repeated(norm->inputs[1]), repeated(norm->inputs[2])},
                {{"num_groups", groups}, {"epsilon", norm->get_float("epsilon")}});
  return editor.replace(result, result);
}

/// Joins a Mul or an Add of `operand` to the norm that makes `value`.
bool join(Editor& editor, const Node& node, ValueId value, ValueId operand) {
  const Node* norm = editor.producer(value, "GroupNormalization");
  if (norm == nullptr || norm->channels_last || editor.readers(value) > 1 ||
      editor.rank(value) < 3 || !editor.graph()[operand].constant) {
    return false;
  }
  Dims by_channel(editor.rank(value) - 1, 1);
  by_channel[0] = editor.dims(value)[1];
  Dims given = editor.dims(operand);
  if (given.size() == by_channel.size() + 1 && given[0] == 1) given.erase(given.begin());
  if (given != by_channel) return false;
  const ValueId list = editor.op("Reshape", {operand, editor.list({-1})});
  ValueIds inputs = norm->inputs;
  if (node.op == "Mul") inputs[1] = editor.op("Mul", {inputs[1], list});
  inputs[2] = editor.op(node.op, {inputs[2], list});
  // An infinity in either would meet the other, or a zero, in a different order than in the file.
  const ConstantReader constants = editor.constants();
  if (!constants.is_finite(inputs[1]) || !constants.is_finite(inputs[2])) return false;
  const ValueId joined = editor.copy(*norm, inputs)[0];
  return editor.replace(joined, joined);
}

}  // namespace

bool raise_group_norm(Editor& editor, const Node& node) {
  if (node.op == "Reshape") return raise_views(editor, node);
  return is_one_of(node.op, {"Mul", "Add"}) &&
         (join(editor, node, node.inputs[0], node.inputs[1]) ||
          join(editor, node, node.inputs[1], node.inputs[0]));
}

}  // namespace bp
