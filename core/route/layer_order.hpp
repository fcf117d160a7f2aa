// An order of the nodes in which a graph can be cut between layers.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// Reorders the nodes, also inside bodies, so that each is near those that it exchanges values
/// with. Exporters may put the work on every layer's inputs first, or that on its outputs last.
void order_by_layers(Graph& graph);

}  // namespace bp
