// Which f32 nodes `precision` must leave alone, because they would lose more than rounding noise.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// Attention's masks, which keep their dtype when the rest of the node is narrowed.
inline bool is_attention_mask(const Node& node, size_t input) {
  return node.op == "Attention" && (input == 3 || input == 7);
}

/// Whether it is a matrix product or a convolution, which is narrowed for its own sake.
bool is_product(const Node& node);

/// For each node, why it cannot run in `narrow`; null where it can. Reads constants.
std::vector<const char*> find_objections(const Graph& graph, DType narrow);

}  // namespace bp
