// The rewrite behind `padding=skip`.
#pragma once

#include "graph/graph.hpp"

namespace bp {

/// Has a normalized graph compute only its real positions, if it can be proved that they need no
/// others. Without `ragged_attention`, each Attention still runs on the padded form. Ignores
/// bodies. Returns a note for the report, which says what was done, or why nothing was.
std::string skip_padding(Graph& graph, bool ragged_attention);

}  // namespace bp
