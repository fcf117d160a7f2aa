// An attribute as an application gives it.
#pragma once

#include <backplane/backplane.h>

#include "graph/graph.hpp"

namespace bp {

/// A copy of its value.
Attribute to_attribute(const bp_op_attribute& given);

}  // namespace bp
