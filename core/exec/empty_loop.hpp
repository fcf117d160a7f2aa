// The scan outputs of a loop that makes no trips.
#pragma once

#include "exec/slot.hpp"
#include "exec/streams.hpp"

namespace bp {

/// Each is a stack of no items. An item has the extents that a first trip would have given it, as
/// far as the shape rules can tell; then those that the file declares; and 0 for the rest.
std::vector<Tensor> empty_scan_outputs(const Node& loop, const Graph& body,
                                       std::span<const Slot> inputs, Streams& streams);

}  // namespace bp
