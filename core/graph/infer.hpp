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
///
/// Symbolic facts hold for every run that succeeds, with two exceptions: arithmetic on extents is
/// taken not to wrap at 32 bits or more, and a computed 0 in Reshape's target is taken as an extent
/// when the tensor is then empty. The `shape` of a sequence gives the rank and the constant
/// dimensions that all its tensors share. If and Loop report what `infer_outputs` left in their
/// bodies, and are never evaluated.
std::vector<Facts> infer_node(const Node& node, std::span<const Facts* const> inputs);

/// The same, for a custom op.
using CustomRule = std::function<std::vector<Facts>(const Node&, std::span<const Facts* const>)>;

/// Sets the facts and `constant` of one node's outputs, and of the values of its bodies. A body
/// may never run, so a node there whose shapes do not fit only gets outputs of unknown rank. A
/// body's input is evaluated if it captures a value whose elements are constants.
void infer_outputs(Graph& graph, Node& node, const CustomRule& custom = {});
/// The same for every node.
void infer_graph(Graph& graph, const CustomRule& custom = {});

}  // namespace bp
