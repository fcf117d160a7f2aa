// How many CPUs this process may keep busy.
#pragma once

#include <cstdint>
#include <string>

namespace bp {

struct CpuLimits {
  size_t affinity = 1;       ///< The CPUs that this thread may run on.
  size_t cpuset = SIZE_MAX;  ///< Those that it could have been given: its cgroup's, or all.
  size_t quota = SIZE_MAX;   ///< The least CPU time of its cgroups and their parents, rounded down.
};

/// Reads cgroup v1 and v2. `root` is put before every path.
CpuLimits read_cpu_limits(const std::string& root = "");
/// One rank's share, and at least 1. A launcher that bound the rank has narrowed `affinity` only.
size_t thread_count(const CpuLimits& limits, size_t ranks);

}  // namespace bp
