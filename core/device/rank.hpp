// This process's place among those that a launcher started on this machine.
#pragma once

#include "base/options.hpp"

namespace bp {

struct LocalRank {
  size_t index = 0;
  size_t count = 1;
  const char* launcher = "";
};

/// From the first launcher whose variables report several local ranks. A process is alone without
/// one, and with the option per_rank=off.
LocalRank find_local_rank(const Options& options);

}  // namespace bp
