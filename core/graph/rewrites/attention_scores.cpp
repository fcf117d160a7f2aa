#include "graph/rewrites/attention_scores.hpp"

#include <algorithm>
#include <cmath>

#include "graph/op_table.hpp"
#include "graph/rewrites/arithmetic.hpp"
#include "graph/rewrites/layout.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

using Kind = ScoreStep::Kind;

// A kernel that ignores `product_mask` adds a Where's fill to the score that it should replace. So
// a Where is raised only if, for ordinary scores, that comes to the same.

/// In f32, adding this to a score leaves nothing of the score.
constexpr double kAbsorbing = -1e30;
/// A score with this added gets no weight, unless its whole row is hidden.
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
  if (is_view(node) && keeps_scores(editor, *node)) {
    if (!find_product(editor, node->inputs[0], scores, budget)) return false;
    scores.reshaped = true;
    return true;
  }

  const auto follow = [&](ValueId inner, Kind kind, ValueId operand, double number) {
    if (editor.rank(inner) != editor.rank(value) || !find_product(editor, inner, scores, budget)) {
      return false;
    }
    scores.steps.push_back({kind, operand, number, editor.dims(inner), editor.dtype(value)});
    return true;
  };
  const ValueIds& in = node->inputs;
  if (keeps_scores(editor, *node)) return follow(in[0], Kind::cast, kAbsent, 0);
  if (const auto part = scaled(editor, node)) {
    return follow(part->value, Kind::scale, kAbsent, part->number);
  }
  if (node->op == "Tanh") {
    // Attention caps the scores before it masks them.
    const auto scales = [](const ScoreStep& step) { return step.kind <= Kind::cast; };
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

/// The `op` that `value` comes from through cheap nodes, or null. Adds those nodes to `between`.
const Node* find_behind(const Editor& editor, ValueId value, std::string_view op,
                        std::vector<const Node*>& between, int& budget) {
  const Node* node = editor.producer(value);
  if (node == nullptr || node->op == op) return node;
  if (--budget < 0 || node->def == nullptr || !node->def->is(kView | kElementwise | kMovement))
    return nullptr;
  for (const ValueId input : node->inputs) {
    const Node* found = find_behind(editor, input, op, between, budget);
    if (found == nullptr) continue;
    between.push_back(node);
    return found;
  }
  return nullptr;
}

/// Steps back over each Expand that does no more than broadcasting to `scores` would.
ValueId behind_expands(const Editor& editor, ValueId value, const Dims& scores) {
  for (int step = 0; step < kMaxLookBack && editor.producer(value, "Expand"); ++step) {
    const ValueId narrow = editor.producer(value)->inputs[0];
    const Dims from = editor.dims(narrow);
    const Dims to = editor.dims(value);
    for (int64_t i = 1; i <= std::ssize(to); ++i) {
      const Dim& extent = to.end()[-i];
      const bool kept = i <= std::ssize(from) ? extent == from.end()[-i] : extent == 1;
      if (!kept && extent != scores.end()[-i] && scores.end()[-i].lowest() <= 1) return value;
    }
    value = narrow;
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
    // Extents that cannot be compared here are checked when Attention is scheduled.
    if (step.shape[i] == 1 && widest[i] != 1) return kAbsent;
  }
  const ValueId operand = behind_expands(editor, step.operand, step.shape);
  if (editor.rank(operand) < 0) return kAbsent;
  if (rank == 4) return step.shape[0] == shape[0] && step.shape[1] == shape[1] ? operand : kAbsent;

  const Dims dims = editor.dims(operand);
  if (dims.size() < 3 || dims[0] == 1) return rank == 3 ? operand : kAbsent;
  if (rank != 3 || dims[0] != shape[0] * shape[1]) return kAbsent;
  return editor.reshape(operand, {shape[0], shape[1], dims[1], dims[2]});
}

bool is_where(const ScoreStep& step) { return step.kind >= Kind::keep_where; }

/// Attention pads a mask's last axis instead of broadcasting it.
ValueId with_every_key(Editor& editor, ValueId mask, const Dim& keys) {
  const Dims dims = editor.dims(mask);
  if (dims.size() >= 2 && dims.back() == keys) return mask;
  const ValueId shape = editor.shape({1, keys});
  return shape == kAbsent ? kAbsent : editor.op("Expand", {mask, shape});
}

/// What the steps so far have done to the scores: score = (kept ? score : 0) + bias.
struct Masking {
  ValueId kept = kAbsent;
  ValueId bias = kAbsent;

  /// `operand` is the step's, aligned.
  void apply(Editor& editor, const ScoreStep& step, ValueId operand) {
    // A wider dtype changes no value, so the bias follows only when it must.
    const bool narrows = step.kind == Kind::cast && step.dtype != DType::f32;
    if (bias != kAbsent && (narrows || step.kind != Kind::cast))
      bias = editor.cast(bias, step.dtype);
    const auto number = [&](double value) { return editor.scalar(step.dtype, value); };
    if (step.kind == Kind::scale && bias != kAbsent)
      bias = editor.op("Mul", {bias, number(step.number)});
    if (step.kind == Kind::add)
      bias = bias == kAbsent ? operand : editor.op("Add", {bias, operand});
    if (!is_where(step)) return;
    if (step.kind == Kind::hide_where) operand = editor.op("Not", {operand});
    bias = editor.op("Where", {operand, bias == kAbsent ? number(0) : bias, number(step.number)});
    kept = kept == kAbsent ? operand : editor.op("And", {kept, operand});
  }
};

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
  Scores scores;
  const Node* node = editor.producer(weights);
  for (int step = 0; node != nullptr && node->op != "Softmax" && step < kMaxLookBack; ++step) {
    const bool passes = keeps_scores(editor, *node);
    scores.guarded = scores.guarded || !passes;
    scores.reshaped = scores.reshaped || is_view(node);
    node = editor.producer(passes ? node->inputs[0] : behind_guard(editor, *node));
  }
  if (node == nullptr || node->op != "Softmax") return std::nullopt;
  const int rank = editor.rank(node->inputs[0]);
  if (rank < 3 || from_front(node->get_int("axis", -1), rank) != rank - 1) return std::nullopt;
  int budget = kSearchBudget;
  if (!find_product(editor, node->inputs[0], scores, budget)) return std::nullopt;
  return scores;
}

std::string scores_obstacle(const Editor& editor, ValueId weights) {
  std::vector<const Node*> after;
  std::vector<const Node*> before;
  int budget = kSearchBudget;
  const Node* softmax = find_behind(editor, weights, "Softmax", after, budget);
  const Node* product =
      softmax ? find_behind(editor, softmax->inputs[0], "MatMul", before, budget) : nullptr;
  if (product == nullptr || editor.rank(product->inputs[1]) == 2) return "";
  const int rank = editor.rank(softmax->inputs[0]);
  if (rank < 0) return "the rank of its scores is unknown";
  if (rank < 3 || from_front(softmax->get_int("axis", -1), rank) != rank - 1)
    return "its Softmax is not over the last axis of a batch of matrices";
  for (const Node* node : before) {
    if (keeps_scores(editor, *node) || scaled(editor, node) ||
        is_one_of(node->op, {"Add", "Where", "Tanh"}))
      continue;
    return concat(node->op, " before its Softmax is neither a constant scale nor a mask");
  }
  for (const Node* node : after) {
    if (!keeps_scores(editor, *node) && behind_guard(editor, *node) == kAbsent)
      return concat(node->op, " changes the weights after its Softmax");
  }
  return "its scores are not scaled, capped and then masked with constants";
}

std::optional<Masks> build_masks(Editor& editor, const Scores& scores, const Dims& shape,
                                 std::string& miss) {
  const auto refuse = [&](std::string reason) {
    miss = std::move(reason);
    return std::nullopt;
  };
  constexpr const char* kUnaligned = "a mask is not known to broadcast to its scores";
  const auto masks = [](const ScoreStep& step) { return step.kind >= Kind::add; };
  const bool alone = std::ranges::count_if(scores.steps, masks) == 1;
  Masking masking;
  bool only_hides = true;
  for (const ScoreStep& step : scores.steps) {
    const ValueId operand = masks(step) ? aligned(editor, step, shape) : kAbsent;
    if (masks(step) && operand == kAbsent) return refuse(kUnaligned);
    const double highest_fill = alone && &step == &scores.steps.back() ? kHiding : kAbsorbing;
    if (is_where(step) && !(step.number <= highest_fill)) {
      return refuse(concat("a mask fills scores with ", step.number, ", and only ", highest_fill,
                           " or less hides them"));
    }
    masking.apply(editor, step, operand);
    if (masking.bias == kAbsent) continue;
    if (step.dtype == DType::f64 || (step.kind == Kind::scale && step.number < 0))
      return refuse("its masked scores are negated, or in f64");
    only_hides = only_hides && (!masks(step) || (is_where(step) && step.number == -HUGE_VAL));
  }
  if (masking.bias == kAbsent) return Masks{};

  Masks result{with_every_key(editor, only_hides ? masking.kept : masking.bias, shape[3])};
  if (result.attn_mask == kAbsent) return refuse(kUnaligned);
  if (only_hides || masking.kept == kAbsent) return result;
  result.product_mask =
      with_every_key(editor, editor.cast(masking.kept, editor.dtype(masking.bias)), shape[3]);
  if (result.product_mask == kAbsent) return refuse(kUnaligned);
  return result;
}

}  // namespace bp
