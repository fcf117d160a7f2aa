// Nodes that look like one op, and do not run as one.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace bp {

struct NearMiss {
  std::vector<int32_t> origins;  ///< Those of the node that ends the pattern, or stood for it.
  std::string op;                ///< What it would have run as.
  std::string reason;
};

using NearMisses = std::vector<NearMiss>;

}  // namespace bp
