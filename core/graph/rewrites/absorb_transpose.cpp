#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

constexpr int kPackedRank = 5;

/// The constant float matrix that the value is the transpose of; kAbsent if it is not one.
ValueId transposed_weight(const Editor& editor, ValueId value) {
  const Node* node = editor.producer(value, "Transpose");
  const bool matches = node != nullptr && editor.graph()[value].constant &&
                       contains(kFloats, editor.dtype(value)) &&
                       permutation(editor, *node) == Shape{1, 0};
  return matches ? node->inputs[0] : kAbsent;
}

bool merge(Editor& editor, const Node& node) {
  if (editor.rank(node.inputs[0]) < 0) return false;
  const Shape perm = permutation(editor, node);
  const bool follows_another = editor.producer(behind_views(editor, node.inputs[0]), "Transpose");
  if (!follows_another && !Layout(editor.dims(node.inputs[0])).is(perm)) return false;
  const ValueId result = editor.transpose(node.inputs[0], perm);
  return editor.replace(result, editor.producer(result, "Transpose") ? result : kAbsent);
}

/// Takes the parts of packed queries, keys and values, [3, batch, heads, length, size], before the
/// Transpose that brought their axis to the front, so that Attention can absorb what remains of it.
bool take_before(Editor& editor, const Node& node) {
  const Node* transpose = editor.producer(node.inputs[0], "Transpose");
  if (transpose == nullptr || editor.rank(node.inputs[0]) != kPackedRank) return false;
  const Shape perm = permutation(editor, *transpose);
  const bool slices = node.op == "Slice";
  if (slices ? editor.numbers(node.input(3)) != Shape{0} : node.get_int("axis") != 0) return false;
  if (node.op == "Gather" && editor.rank(node.inputs[1]) != 0) return false;

  ValueIds inputs = node.inputs;
  inputs[0] = transpose->inputs[0];
  if (node.op == "Gather") inputs[1] = editor.unsqueeze(inputs[1], {0});
  if (slices) inputs[3] = editor.cast(editor.list({perm[0]}), editor.dtype(inputs[3]));
  const ValueIds parts =
      slices ? editor.copy(node, inputs) : editor.copy(node, inputs, {{"axis", perm[0]}});
  ValueIds results;
  for (const ValueId part : parts) {
    results.push_back(part == kAbsent ? kAbsent : editor.transpose(part, perm));
  }
  if (node.op == "Gather") results[0] = editor.op("Squeeze", {results[0], editor.list({0})});
  return editor.replace(results, parts[0]);
}

}  // namespace

bool absorb_transpose(Editor& editor, const Node& node) {
  if (node.op == "Transpose") return merge(editor, node);
  if (is_one_of(node.op, {"Gather", "Slice", "Split"})) return take_before(editor, node);
  if (node.op != "MatMul" && node.op != "Gemm") return false;
  const ValueId weight = transposed_weight(editor, node.inputs[1]);
  if (weight == kAbsent || editor.rank(node.inputs[0]) < 2) return false;
  if (node.op == "Gemm") {
    const int64_t flipped = node.get_int("transB") == 0 ? 1 : 0;
    const ValueId result =
        editor.copy(node, {node.inputs[0], weight, node.input(2)}, {{"transB", flipped}})[0];
    return editor.replace(result, result);
  }
  const ValueId rows = editor.op("Flatten", {node.inputs[0]}, {{"axis", -1}});
  const ValueId product = editor.op("Gemm", {rows, weight}, {{"transB", 1}});
  const ValueId result = editor.reshape(product, editor.dims(node.outputs[0]));
  return result != kAbsent && editor.replace(result, product);
}

}  // namespace bp
