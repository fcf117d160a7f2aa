// x * cos + concat(-x[half:], x[:half]) * sin, where x is [batch, heads, length, size].
#include <algorithm>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

/// Whether the value is `count` elements of x's last axis, from `start`.
bool is_part(const Editor& editor, ValueId value, ValueId x, int64_t start, int64_t count) {
  const Node* node = editor.producer(value);
  if (node == nullptr || node->input(0) != x || editor.rank(value) != 4) return false;
  if (editor.dims(value)[3] != count) return false;
  if (node->op == "Split") {
    return from_front(node->get_int("axis"), 4) == 3 && node->outputs.size() == 2 &&
           value == node->outputs[start == 0 ? 0 : 1];
  }
  if (node->op != "Slice" || editor.number(node->input(1)) != start) return false;
  const auto axis = editor.number(node->input(3));
  return (axis == 3 || axis == -1) &&
         (node->input(4) == kAbsent || editor.number(node->input(4)) == 1);
}

bool joins_on_last_axis(const Editor& editor, const Node* node) {
  if (node == nullptr || node->op != "Concat" || node->inputs.size() != 2) return false;
  const int rank = editor.rank(node->outputs[0]);
  return rank > 0 && from_front(node->get_int("axis"), rank) == rank - 1;
}

bool is_rotation_of(const Editor& editor, ValueId value, ValueId x, int64_t half) {
  const Node* concat = editor.producer(value);
  if (!joins_on_last_axis(editor, concat)) return false;
  const Node* negated = editor.producer(concat->inputs[0], "Neg");
  return negated != nullptr && is_part(editor, negated->inputs[0], x, half, half) &&
         is_part(editor, concat->inputs[1], x, 0, half);
}

/// Whether both halves of the last axis hold the same numbers, as the raised op takes for granted.
bool repeats_its_half(const Editor& editor, ValueId value) {
  const Dim size = editor.dims(value).back();
  for (int step = 0; step < kMaxLookBack; ++step) {
    const Node* node = editor.producer(value);
    if (node == nullptr || editor.rank(value) < 1 || editor.dims(value).back() != size) break;
    if (joins_on_last_axis(editor, node)) return node->inputs[0] == node->inputs[1];
    const auto part = scaled(editor, node);
    if (!part && !is_view(node) && !is_one_of(node->op, {"Cos", "Sin", "Cast"})) break;
    value = part ? part->value : node->inputs[0];
  }
  return false;
}

/// A table of [batch or 1, 1, length, size], as [batch, length, size / 2]; else kAbsent.
ValueId half_table(Editor& editor, ValueId table, const Dims& x) {
  Dims dims = editor.dims(table);
  if (dims.size() < 2 || dims.size() > 4) return kAbsent;
  dims.insert(dims.begin(), 4 - dims.size(), 1);
  if ((dims[0] != 1 && dims[0] != x[0]) || dims[1] != 1 || dims[2] != x[2] || dims[3] != x[3]) {
    return kAbsent;
  }
  if (!repeats_its_half(editor, table)) return kAbsent;
  const ValueId rows = editor.reshape(table, {dims[0], x[2], x[3]});
  const ValueId batch = editor.shape({x[0], 1, 1});
  if (rows == kAbsent || batch == kAbsent) return kAbsent;
  const ValueId half = editor.slice(rows, 2, 0, x[3].value() / 2);
  return dims[0] == x[0] ? half : editor.op("Expand", {half, batch});
}

bool replace(Editor& editor, ValueId x, ValueId cosines, ValueId sines) {
  const Dims dims = editor.dims(x);
  const ValueId cos = half_table(editor, cosines, dims);
  const ValueId sin = half_table(editor, sines, dims);
  if (cos == kAbsent || sin == kAbsent) return false;

  // Rotating before the heads are moved lets Attention absorb the Transpose.
  const Shape swap = {0, 2, 1, 3};
  const Node* moved = editor.producer(x, "Transpose");
  if (moved != nullptr && permutation(editor, *moved) == swap && dims[1].is_constant()) {
    const ValueId flat = editor.reshape(moved->inputs[0], {dims[0], dims[2], dims[1] * dims[3]});
    if (flat == kAbsent) return false;
    const ValueId rotated =
        editor.op("RotaryEmbedding", {flat, cos, sin}, {{"num_heads", dims[1].value()}});
    const ValueId heads = editor.reshape(rotated, permuted(dims, swap));
    return heads != kAbsent && editor.replace(editor.transpose(heads, swap), rotated);
  }
  const ValueId rotated = editor.op("RotaryEmbedding", {x, cos, sin});
  return editor.replace(rotated, rotated);
}

}  // namespace

bool raise_rotary(Editor& editor, const Node& node, std::string& miss) {
  if (node.op != "Add" || !contains(kHalves | bit(DType::f32), editor.dtype(node.outputs[0]))) {
    return false;
  }
  // The three bits choose the order of the operands of the sum and of its two products.
  for (unsigned order = 0; order < 8; ++order) {
    const Node* straight = editor.producer(node.inputs[order & 1U], "Mul");
    const Node* turned = editor.producer(node.inputs[1 - (order & 1U)], "Mul");
    if (straight == nullptr || turned == nullptr) return false;
    const unsigned i = (order >> 1U) & 1U;
    const unsigned j = order >> 2U;
    const ValueId x = straight->inputs[i];
    const int64_t size = editor.rank(x) == 4 ? editor.dims(x)[3].value() : -1;
    if (size > 0 && size % 2 == 0 && is_rotation_of(editor, turned->inputs[j], x, size / 2)) {
      miss = "its tables are not known to hold each angle twice, in a row for each position";
      return replace(editor, x, straight->inputs[1 - i], turned->inputs[1 - j]);
    }
  }
  return false;
}

}  // namespace bp
