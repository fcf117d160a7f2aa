// How ONNX's ops have changed, so that a kernel written for an earlier opset keeps every node that
// its opset can express.
#pragma once

#include "graph/op_table.hpp"

namespace bp {

/// Gives a node of the op table the form that it has in `opset`, and returns an empty string. If it
/// has none there, returns what stands in the way, and leaves the node in no particular form.
std::string downgrade(const Graph& graph, Node& node, int32_t opset);

/// From sets of dtypes for the type variables that the op had in `opset`, those for today's, less
/// the dtypes that it has gained since. As in bp_op, an empty set after the first means T's dtype.
std::vector<bp_dtypes> upgrade_dtypes(const OpDef& def, std::span<const bp_dtypes> sets,
                                      int32_t opset);

}  // namespace bp
