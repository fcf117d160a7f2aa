// Where a value that was computed in f32 must be rounded to the f16 or bf16 that the file gives it.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// `retyped` has, for each node, the copy of it that runs on other dtypes, if there is one. The
/// result says for each value whether its f32 readers need it rounded: because another reader gets
/// it so, or because its last bit or its overflow decides something.
std::vector<bool> find_roundings(const Graph& graph, std::span<const std::optional<Node>> retyped);

}  // namespace bp
