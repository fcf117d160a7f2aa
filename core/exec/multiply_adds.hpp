// The arithmetic in products and convolutions.
#pragma once

#include <backplane/plugin.h>

namespace bp {

double elements_of(const bp_value& value);

/// By the direct method, from the shapes alone: attention counts its hidden keys too. 0 for an op
/// that is not made of products, and for a custom one.
double multiply_adds(const bp_graph& graph, const bp_node& node);

}  // namespace bp
