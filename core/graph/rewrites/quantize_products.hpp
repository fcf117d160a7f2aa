// The rewrite behind `precision=int8`.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// Why an f32 MatMul or Gemm cannot become a RowQuantizedMatMul, or would gain nothing; else null.
const char* obstacle_to_quantizing(const Graph& graph, const Uses& uses, const Node& product);

/// Replaces the products with `wanted[index]`, which must have no obstacle. Their weights are
/// quantised by new constant nodes, so none is read here. Ignores bodies.
void quantize_products(Graph& graph, const std::vector<bool>& wanted);

}  // namespace bp
