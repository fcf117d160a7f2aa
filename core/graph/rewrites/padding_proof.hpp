// The proof that a graph's results at real positions do not depend on its padded ones.
#pragma once

#include "graph/rewrites/mask_flow.hpp"

namespace bp {

/// Where a tensor has its positions. Axis 0 is the batch and `axis` the length; or if `axis` is 0,
/// that is both in one. Its other extents are constants.
struct PositionAxes {
  int64_t axis = 1;
  int64_t rank = 0;

  bool operator==(const PositionAxes&) const = default;
};

struct PaddingProof {
  enum class Role {
    whole,         ///< Runs as it is.
    positionwise,  ///< Takes each position alone, so it can run on some of them.
    attention,     ///< Self-attention that hides padded keys.
    reader,        ///< Runs on the padded form, and cannot tell what skipped positions hold.
  };
  struct Step {
    Role role = Role::whole;
    /// For each input, the axes to which it is broadcast; nothing if it is taken as it is.
    std::vector<std::optional<PositionAxes>> inputs;
  };
  struct Packed {
    std::optional<PositionAxes> axes;  ///< Nothing for the range of a dynamic quantisation.
    /// Whether the original needs every position of an earlier layer, and so must not be read.
    bool replaces = false;
    ValueId source = kAbsent;  ///< Tells one sequence from another of the same shape.
  };

  ValueId mask = kAbsent;
  Interval real;            ///< Padded keys are hidden in a row that has such an element.
  std::vector<Step> steps;  ///< For each node.
  std::unordered_map<ValueId, Packed> packed;
  Shape picked;                   ///< Positions that are read whether they are padded or not.
  bool needs_empty_rows = false;  ///< Whether a row of padding alone reaches a result.
  bool quantizes = false;         ///< Whether a dynamic quantisation sees fewer positions.
  std::string objection;          ///< Why there is no proof; the rest is then meaningless.
};

/// Tries each input of [batch, length] as the mask. The graph must be normalized.
PaddingProof prove_padding_unread(const Graph& graph);

}  // namespace bp
