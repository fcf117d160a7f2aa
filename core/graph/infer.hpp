// Working out the facts of values: symbolically while planning, and concretely while scheduling.
#pragma once

#include <functional>
#include <span>

#include "graph/graph.hpp"

namespace bp {

/// The facts of each output of a node of the op table; `inputs` has null for those left out. Throws
/// BP_INVALID, naming the node, for whatever would make a kernel read or write out of bounds.
///
/// Given constant shapes, and the elements of the shape inputs, every output shape is constant
/// unless the op is kDataShaped or kControl. Outputs that are evaluated for symbolic inputs are
/// also evaluated, to constants, for any concrete inputs that those could stand for.
std::vector<Facts> infer_node(const Node& node, std::span<const Facts* const> inputs);

/// The same, for a custom op.
using CustomRule = std::function<std::vector<Facts>(const Node&, std::span<const Facts* const>)>;

/// Sets the facts and `constant` of one node's outputs, and of the values of its bodies.
void infer_outputs(Graph& graph, Node& node, const CustomRule& custom = {});
/// The same for every node.
void infer_graph(Graph& graph, const CustomRule& custom = {});

}  // namespace bp
