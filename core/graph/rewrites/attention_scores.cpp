#include "graph/rewrites/attention_scores.hpp"

#include <algorithm>
#include <cmath>

#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/layout.hpp"

namespace bp {
namespace {

using Kind = ScoreStep::Kind;

/// In f32, adding this to a score leaves nothing of the score, just as replacing the score does.
constexpr double kAbsorbing = -1e30;
/// A score that is replaced by this or less gets no weight, unless its whole row is hidden.
constexpr double kHiding = -1e9;
/// How many nodes one search for the product may look at.
constexpr int kSearchBudget = 4 * kMaxLookBack;

/// Whether the node is a view or a Cast that leaves each matrix of scores as it is.
bool keeps_scores(const Editor& editor, const Node& node) {
  if (!is_view(&node) && node.op != "Cast") return false;
  const Dims from = editor.dims(node.inputs[0]);
  const Dims to = editor.dims(node.outputs[0]);
  return from.size() >= 2 && to.size() >= 2 && from.back() == to.back() &&
         from.end()[-2] == to.end()[-2] && contains(kFloats, editor.dtype(node.inputs[0])) &&
         contains(kFloats, editor.dtype(node.outputs[0]));
}

/// Looks for the product behind `value`, and records the steps from there.
bool find_product(const Editor& editor, ValueId value, Scores& scores, int& budget) {
  const Node* node = editor.producer(value);
  if (node == nullptr || --budget < 0) return false;
  if (node->op == "MatMul") {
    scores.product = node;
    return editor.rank(node->inputs[1]) > 2;
  }
  if (keeps_scores(editor, *node)) return find_product(editor, node->inputs[0], scores, budget);

  const auto follow = [&](ValueId inner, Kind kind, ValueId operand, double number) {
    if (editor.rank(inner) != editor.rank(value) || !find_product(editor, inner, scores, budget)) {
      return false;
    }
    scores.steps.push_back({kind, operand, number, editor.dims(inner)});
    return true;
  };
  const ValueIds& in = node->inputs;
  if (const auto part = scaled(editor, node)) {
    return follow(part->value, Kind::scale, kAbsent, part->number);
  }
  if (node->op == "Tanh") {
    // Attention caps the scores before it masks them.
    const auto scales = [](const ScoreStep& step) { return step.kind == Kind::scale; };
    if (!follow(in[0], Kind::tanh, kAbsent, 0)) return false;
    if (std::all_of(scores.steps.begin(), scores.steps.end() - 1, scales)) return true;
    scores.steps.clear();
    return false;
  }
  if (node->op == "Add") {
    return follow(in[0], Kind::add, in[1], 0) || follow(in[1], Kind::add, in[0], 0);
  }
  if (node->op != "Where") return false;
  if (const auto fill = editor.number(in[2])) return follow(in[1], Kind::keep_where, in[0], *fill);
  const auto fill = editor.number(in[1]);
  return fill && follow(in[2], Kind::hide_where, in[0], *fill);
}

/// The value behind Where(IsNaN(value), 0, value), which gives a wholly masked row zeros.
ValueId behind_guard(const Editor& editor, const Node& node) {
  const Node* test = node.op == "Where" ? editor.producer(node.inputs[0], "IsNaN") : nullptr;
  const bool guards = test != nullptr && test->inputs[0] == node.inputs[2] &&
                      editor.number(node.inputs[1]) == 0 &&
                      editor.rank(node.inputs[1]) <= editor.rank(node.inputs[2]);
  return guards ? node.inputs[2] : kAbsent;
}

ValueId behind_expands(const Editor& editor, ValueId value) {
  for (int step = 0; step < kMaxLookBack && editor.producer(value, "Expand"); ++step) {
    value = editor.producer(value)->inputs[0];
  }
  return value;
}

/// A step's operand, in a shape that broadcasts to [batch, heads, queries, keys]; else kAbsent.
ValueId aligned(Editor& editor, const ScoreStep& step, const Dims& shape) {
  Dims widest = editor.dims(step.operand);
  const size_t rank = step.shape.size();
  if (editor.rank(step.operand) < 0 || widest.size() > rank) return kAbsent;
  widest.insert(widest.begin(), rank - widest.size(), 1);
  for (size_t i = 0; i < rank; ++i) {
    // Extents that cannot be compared here are checked when Attention runs.
    if (step.shape[i] == 1 && widest[i] != 1) return kAbsent;
  }
  const ValueId operand = behind_expands(editor, step.operand);
  if (editor.rank(operand) < 0) return kAbsent;
  if (rank == 4) return step.shape[0] == shape[0] && step.shape[1] == shape[1] ? operand : kAbsent;

  const Dims dims = editor.dims(operand);
  if (dims.size() < 3 || dims[0] == 1) return rank == 3 ? operand : kAbsent;
  if (rank != 3 || dims[0] != shape[0] * shape[1]) return kAbsent;
  return editor.reshape(operand, {shape[0], shape[1], dims[1], dims[2]});
}

/// Where(condition, 0, -infinity) says no more than its condition.
ValueId as_condition(Editor& editor, ValueId bias) {
  const Node* where = editor.producer(bias, "Where");
  if (where == nullptr) return bias;
  const auto if_true = editor.number(where->inputs[1]);
  const auto if_false = editor.number(where->inputs[2]);
  const ValueId condition = behind_expands(editor, where->inputs[0]);
  if (if_true == 0 && if_false == -HUGE_VAL) return condition;
  return if_true == -HUGE_VAL && if_false == 0 ? editor.op("Not", {condition}) : bias;
}

/// The bias after a Where; kAbsent if adding a bias cannot do what the Where does. The fill may be
/// lowered only if the Where is `alone`: in a row that is wholly hidden, it competes with any other
/// mask.
ValueId after_where(Editor& editor, const ScoreStep& step, ValueId condition, ValueId bias,
                    bool alone) {
  double fill = step.number;
  if (fill <= kHiding && alone) fill = std::min(fill, kAbsorbing);
  const DType dtype = editor.dtype(bias);
  if (!(fill <= kAbsorbing) || (dtype == DType::f16 && fill != step.number)) return kAbsent;
  const ValueId hidden = editor.scalar(dtype, fill);
  return step.kind == Kind::keep_where ? editor.op("Where", {condition, bias, hidden})
                                       : editor.op("Where", {condition, hidden, bias});
}

}  // namespace

double Scores::scale() const {
  double factor = 1;
  for (const ScoreStep& step : steps) factor *= step.kind == Kind::scale ? step.number : 1;
  return factor;
}

std::optional<double> Scores::cap() const {
  std::optional<double> factor;
  for (const ScoreStep& step : steps) {
    if (step.kind == Kind::tanh) factor = 1;
    if (step.kind == Kind::scale && factor) *factor *= step.number;
  }
  return factor;
}

std::optional<Scores> match_scores(const Editor& editor, ValueId weights) {
  const Node* node = editor.producer(weights);
  for (int step = 0; node != nullptr && node->op != "Softmax" && step < kMaxLookBack; ++step) {
    node = editor.producer(keeps_scores(editor, *node) ? node->inputs[0]
                                                       : behind_guard(editor, *node));
  }
  if (node == nullptr || node->op != "Softmax") return std::nullopt;
  const int rank = editor.rank(node->inputs[0]);
  if (rank < 3 || from_front(node->get_int("axis", -1), rank) != rank - 1) return std::nullopt;
  Scores scores;
  int budget = kSearchBudget;
  if (!find_product(editor, node->inputs[0], scores, budget)) return std::nullopt;
  return scores;
}

std::optional<ValueId> build_mask(Editor& editor, const Scores& scores, const Dims& shape) {
  const DType dtype = editor.dtype(scores.product->outputs[0]);
  ValueId bias = kAbsent;
  for (const ScoreStep& step : scores.steps) {
    if (step.kind == Kind::tanh) continue;
    if (step.kind == Kind::scale) {
      if (bias != kAbsent) bias = editor.op("Mul", {bias, editor.scalar(dtype, step.number)});
      continue;
    }
    const ValueId operand = aligned(editor, step, shape);
    if (operand == kAbsent) return std::nullopt;
    if (step.kind == Kind::add) {
      if (editor.dtype(operand) != dtype) return std::nullopt;
      bias = bias == kAbsent ? operand : editor.op("Add", {bias, operand});
    } else {
      const bool alone = bias == kAbsent && &step == &scores.steps.back();
      if (bias == kAbsent) bias = editor.scalar(dtype, 0);
      bias = after_where(editor, step, operand, bias, alone);
      if (bias == kAbsent) return std::nullopt;
    }
  }
  if (bias == kAbsent) return kAbsent;

  // Attention pads a mask's last axis instead of broadcasting it.
  const ValueId mask = as_condition(editor, bias);
  const Dims dims = editor.dims(mask);
  if (dims.size() >= 2 && dims.back() == shape[3]) return mask;
  const ValueId keys = editor.shape({1, shape[3]});
  if (keys == kAbsent) return std::nullopt;
  return editor.op("Expand", {mask, keys});
}

}  // namespace bp
