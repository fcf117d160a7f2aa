// The nodes that the core runs itself: If, Loop, and those on sequences and optionals.
#pragma once

#include "exec/graph_runner.hpp"

namespace bp {

/// Returns a slot for each output. It may move from `inputs`, which are empty where left out.
std::vector<Slot> run_control_node(const Node& node, std::span<Slot> inputs,
                                   std::span<BodyRunner> bodies, const Run& run);

}  // namespace bp
