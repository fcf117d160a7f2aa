// The part of an attention block between its two matrix products.
#pragma once

#include "graph/rewrites/editor.hpp"

namespace bp {

/// Something done to the product of queries and keys on its way to Softmax.
struct ScoreStep {
  enum class Kind { scale, cast, tanh, add, keep_where, hide_where } kind;
  ValueId operand = kAbsent;  ///< The bias, or the condition.
  double number = 0;          ///< The factor, or what a hidden score becomes.
  Dims shape;                 ///< Of the scores before this step.
  DType dtype;                ///< Of the scores after it.
};

struct Scores {
  const Node* product = nullptr;
  std::vector<ScoreStep> steps;  ///< In the order that they are done.
  bool guarded = false;          ///< Weights that are NaN become 0.
  bool reshaped = false;         ///< A view regroups the matrices of scores or of weights.

  /// The product of the steps' factors.
  double scale() const;
  /// The product of the factors after a tanh, which bounds the scores; nothing if there is no tanh.
  std::optional<double> cap() const;
};

/// Matches the weights that multiply the values: Softmax of a MatMul, with the steps between.
std::optional<Scores> match_scores(const Editor& editor, ValueId weights);

/// Why `match_scores` gives nothing, if the weights do come from a Softmax of a batch of products.
std::string scores_obstacle(const Editor& editor, ValueId weights);

/// Attention's inputs of these names. Either may be kAbsent.
struct Masks {
  ValueId attn_mask = kAbsent;
  ValueId product_mask = kAbsent;
};

/// The steps as masks for scores of [batch, heads, queries, keys], if they can be said that way.
/// Otherwise it sets `miss`.
std::optional<Masks> build_masks(Editor& editor, const Scores& scores, const Dims& shape,
                                 std::string& miss);

}  // namespace bp
