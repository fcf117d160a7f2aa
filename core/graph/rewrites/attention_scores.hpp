// The part of an attention block between its two matrix products.
#pragma once

#include "graph/rewrites/editor.hpp"

namespace bp {

/// Something done to the product of queries and keys on its way to Softmax.
struct ScoreStep {
  enum class Kind { scale, tanh, add, keep_where, hide_where } kind;
  ValueId operand = kAbsent;  ///< The bias, or the condition.
  double number = 0;          ///< The factor, or what a hidden score becomes.
  Dims shape;                 ///< Of the scores at this step.
};

struct Scores {
  const Node* product = nullptr;
  std::vector<ScoreStep> steps;  ///< In the order that they are done.

  /// The product of the steps' factors.
  double scale() const;
  /// The product of the factors after a tanh, which bounds the scores; nothing if there is no tanh.
  std::optional<double> cap() const;
};

/// Matches the weights that multiply the values: Softmax of a MatMul, with the steps between.
std::optional<Scores> match_scores(const Editor& editor, ValueId weights);

/// The steps as one `attn_mask` for scores of [batch, heads, queries, keys]. kAbsent if there is
/// nothing to mask, and nothing if the steps cannot be said that way.
std::optional<ValueId> build_mask(Editor& editor, const Scores& scores, const Dims& shape);

}  // namespace bp
