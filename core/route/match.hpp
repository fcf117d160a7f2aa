// Comparing a node with what a device declares.
#pragma once

#include "abi/target.hpp"
#include "graph/infer.hpp"

namespace bp {

/// The dtypes that a row takes for each type variable, within what the op and the device allow.
/// The list ends early where the remaining variables must have T's dtype; one in the middle is 0.
std::vector<bp_dtypes> row_dtypes(const Target& target, const OpDef* def, const bp_op& row);

/// Whether some row takes these dtypes for the op's first variables.
bool supports(const Target& target, std::string_view op, std::span<const DType> dtypes);

/// Why the node is not in the row's opset, or cannot have its layout; empty if neither.
std::string form_mismatch(const Graph& graph, const Node& node, const Target& target,
                          const bp_op& row, bool may_relayout);

struct Match {
  const bp_op* row = nullptr;
  std::string reason;  ///< Why there is no row.
};

/// The first row that fits the node and whose `check` accepts it. With `may_relayout`, a
/// channels-last row also fits a node that could be given that form. May add values to the graph.
Match match(Graph& graph, const Node& node, const Target& target, bool may_relayout);

/// A copy of the node, on new values, whose operands of the dtypes `from` have the dtype `to`.
/// Nothing if it has no such input, or if that would change what the op means.
std::optional<Node> with_dtype(Graph& graph, const Node& node, bp_dtypes from, DType to);

/// The dtype that reports show for a node: that of T.
DType main_dtype(const Graph& graph, const Node& node);

/// The shape rule for custom ops: that of the first target that declares the op.
CustomRule custom_rule(std::span<const Target> targets);

}  // namespace bp
