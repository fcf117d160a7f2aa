// Makes a Backplane model of some of a graph's nodes.
#pragma once

#include <span>

#include "ort_provider/graph.hpp"

namespace backplane::ort {

/// Positions in Graph::nodes, in rising order.
using NodeIds = std::vector<size_t>;

/// The model's inputs are what the nodes read, but neither make nor find stored. A sequence or an
/// optional among its inputs and outputs is stood for by a tensor, so such a model only serves to
/// see whether its nodes can be planned.
Model build_model(const Graph& graph, std::span<const size_t> nodes, const Names& outputs);

/// The same model, giving the shape of each output instead.
Model build_shape_model(const Graph& graph, std::span<const size_t> nodes, const Names& outputs);

}  // namespace backplane::ort
