// Python's values as the attributes of an op.
#pragma once

#include "arguments.hpp"

namespace backplane::python {

/// `runtime` may be null, and then a tensor must be in host memory.
Attribute to_attribute(const std::string& key, nb::handle value, const bp_runtime* runtime);

}  // namespace backplane::python
