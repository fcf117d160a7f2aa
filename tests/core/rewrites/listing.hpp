// Graphs written as text, so that a test shows the before and the after of a rewrite.
#pragma once

#include "graph/graph.hpp"

namespace listing {

/// Statements end with ";", and the last one's values are the outputs.
///
///     x: f32[n,3];                      an input
///     w: const f32[3,3];                a weight; "const i64[]=2" gives its elements
///     y, z = Op(x w 0.5 {1,2} -) a=1;   a node; operands may be f32 scalars, i64 lists or left out
///
/// Each node's origin is its place among the nodes. The facts are inferred.
bp::Graph parse(std::string_view text);
/// The outputs as formulas, such as "Add(x,Relu(w))". Views are left out, and so are operands that
/// only give a shape. A computed constant is "c", and a node that is channels-last ends in "'".
std::string formula(const bp::Graph& graph);
/// The formula after `normalize`.
std::string normalized(std::string_view text);
/// The first node of that op; throws if there is none.
const bp::Node& find(const bp::Graph& graph, std::string_view op);

}  // namespace listing
