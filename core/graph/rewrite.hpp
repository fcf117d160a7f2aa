// The rewrites that the planner asks for. Each keeps the graph's results, the order of its inputs
// and outputs, and every value's facts; each passes `origins` on to the nodes that take over work.
#pragma once

#include "graph/infer.hpp"
#include "graph/near_miss.hpp"

namespace bp {

/// What every device gains from, also inside bodies: removing what has no effect, storing evaluated
/// constants, raising exporters' patterns, and folding into Conv. The facts must be inferred.
/// Work on large constants is left as nodes, which run when a program is made. Returns the patterns
/// that it could not raise.
NearMisses normalize(Graph& graph, const CustomRule& custom = {});

/// The one change that a graph needs in order to run, also inside bodies: CastLike, which no plugin
/// is shown, becomes Cast. `normalize` includes it. The facts must be inferred.
void resolve_cast_like(Graph& graph);

/// Spells out the nodes, also inside bodies, that might take one of the forms in this set of
/// Irregularity. The facts must be inferred afterwards.
void regularize(Graph& graph, uint32_t forms, const CustomRule& custom = {});

/// Gives a seed to each random node that has none, also inside bodies. It depends only on `seed`
/// and on the node's name and place in the file.
void seed_random_nodes(Graph& graph, uint64_t seed);

/// Cuts an output down to the last position of its second-last axis. The facts must be inferred.
void keep_last_position(Graph& graph, size_t output);

/// Simpler nodes that compute the same outputs, marked `decomposed`; empty if there are none. Adds
/// their values, with facts, to the graph, and leaves its nodes alone. Parts may decompose further.
std::vector<Node> decompose(Graph& graph, const Node& node);

/// Gives the channels-last form to the kSpatial nodes with `wanted[index]` whose rank is known.
/// Transposes are inserted, pushed through the nodes between, and cancelled, but never
/// through a node with `kept[index]`. Ignores bodies.
void to_channels_last(Graph& graph, const std::vector<bool>& wanted,
                      const std::vector<bool>& kept = {});

/// Removes the nodes that no output depends on.
void remove_dead_nodes(Graph& graph);

}  // namespace bp
