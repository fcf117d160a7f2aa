// The standardising step is raised with a scale of ones. A scale and a bias that follow then join
// it.
#include <algorithm>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/rules.hpp"

namespace bp {
namespace {

struct Mean {
  ValueId of;
  int64_t axis;  ///< Negative. The mean is over this axis and all later ones.
};

std::optional<Mean> trailing_mean(const Editor& editor, ValueId value) {
  const Node* mean = editor.producer(value, "ReduceMean");
  auto axes = mean ? editor.numbers(mean->input(1)) : std::nullopt;
  if (!axes || axes->empty() || mean->get_int("keepdims", 1) == 0) return std::nullopt;
  const int64_t rank = editor.rank(mean->inputs[0]);
  for (int64_t& axis : *axes) axis = from_front(axis, rank);
  std::ranges::sort(*axes);
  if (rank < 1 || *axes != axis_range(rank - std::ssize(*axes), rank)) return std::nullopt;
  return Mean{mean->inputs[0], -std::ssize(*axes)};
}

ValueId under_root(const Editor& editor, ValueId value) {
  if (const Node* root = editor.producer(value, "Sqrt")) return root->inputs[0];
  const auto power = with_number(editor, editor.producer(value), "Pow");
  return power && power->number == 0.5 ? power->value : kAbsent;
}

ValueId under_inverse_root(const Editor& editor, ValueId value) {
  const Node* node = editor.producer(value);
  if (node == nullptr) return kAbsent;
  if (node->op == "Reciprocal") return under_root(editor, node->inputs[0]);
  if (node->op == "Div" && editor.number(node->inputs[0]) == 1) {
    return under_root(editor, node->inputs[1]);
  }
  const auto power = with_number(editor, node, "Pow");
  return power && power->number == -0.5 ? power->value : kAbsent;
}

bool is_square_of(const Editor& editor, ValueId value, ValueId x) {
  const Node* node = editor.producer(value);
  const auto power = with_number(editor, node, "Pow");
  if (power) return power->value == x && power->number == 2;
  return node != nullptr && node->op == "Mul" && node->inputs[0] == x && node->inputs[1] == x;
}

/// Replaces the node, which is x / sqrt(radicand).
bool raise_standardising(Editor& editor, const Node& node, ValueId x, ValueId radicand,
                         std::string& miss) {
  const auto sum = with_number(editor, editor.producer(radicand), "Add");
  const Node* variance = sum ? editor.producer(sum->value, "ReduceMean") : nullptr;
  if (variance == nullptr || !is_square_of(editor, variance->inputs[0], x)) return false;
  const auto refuse = [&](const char* reason) {
    miss = reason;
    return false;
  };
  const auto mean = trailing_mean(editor, sum->value);
  if (!mean) return refuse("its mean is not over the last axes, or does not keep them");
  if (!contains(kHalves | bit(DType::f32), editor.dtype(x))) return refuse("those ops work in f32");
  if (!editor.same_shape(x, node.outputs[0]))
    return refuse("its result may not have its input's shape");

  const Dims dims = editor.dims(x);
  const ValueId shape = editor.shape(Dims(dims.end() + mean->axis, dims.end()));
  if (!editor.numbers(shape)) return refuse("the size of what it normalises is not fixed");
  const Node* difference = editor.producer(x, "Sub");
  const auto centre = difference ? trailing_mean(editor, difference->inputs[1]) : std::nullopt;
  const bool centred = centre && centre->of == difference->inputs[0] && centre->axis == mean->axis;
  const ValueId norm =
      editor.op(centred ? "LayerNormalization" : "RMSNormalization",
                {centred ? centre->of : x, editor.filled(shape, editor.dtype(x), 1)},
                {{"axis", mean->axis}, {"epsilon", static_cast<float>(sum->number)}});
  return editor.replace(norm, norm);
}

bool is_ones(const Editor& editor, ValueId value) {
  const Node* fill = editor.producer(value, "ConstantOfShape");
  return fill != nullptr && fill_of(*fill) == 1;
}

/// Joins a Mul or an Add of `operand` to the norm that makes `value`.
bool join(Editor& editor, const Node& node, ValueId value, ValueId operand) {
  const Node* norm = editor.producer(value);
  if (norm == nullptr || !is_one_of(norm->op, {"LayerNormalization", "RMSNormalization"})) {
    return false;
  }
  if (norm->outputs.size() > 1 || norm->input(2) != kAbsent || editor.readers(value) > 1) {
    return false;
  }
  const bool scales = node.op == "Mul";
  if (scales ? !is_ones(editor, norm->inputs[1]) : norm->op != "LayerNormalization") return false;

  const Dims wanted = editor.dims(norm->inputs[1]);
  Dims given = editor.dims(operand);
  while (given.size() > wanted.size() && given.front() == 1) given.erase(given.begin());
  if (!editor.graph()[operand].constant || editor.rank(operand) < 1 || given != wanted) {
    return false;
  }
  if (!editor.same_shape(value, node.outputs[0])) return false;
  ValueIds inputs = {norm->inputs[0], norm->inputs[1], kAbsent};
  inputs[scales ? 1 : 2] = editor.reshape(operand, wanted);
  if (inputs[scales ? 1 : 2] == kAbsent) return false;
  const ValueId joined = editor.copy(*norm, inputs)[0];
  return editor.replace(joined, joined);
}

}  // namespace

bool raise_norm(Editor& editor, const Node& node, std::string& miss) {
  if (node.op == "Div") {
    return raise_standardising(editor, node, node.inputs[0], under_root(editor, node.inputs[1]),
                               miss);
  }
  if (node.op != "Mul" && node.op != "Add") return false;
  for (size_t side = 0; side < 2; ++side) {
    const ValueId value = node.inputs[side];
    const ValueId other = node.inputs[1 - side];
    if (join(editor, node, value, other)) return true;
    if (node.op == "Mul" &&
        raise_standardising(editor, node, value, under_inverse_root(editor, other), miss)) {
      return true;
    }
  }
  return false;
}

}  // namespace bp
