// What a plan runs as one kernel, and what it nearly does.
#pragma once

#include "report/explanation.hpp"

namespace bp {

std::vector<Explanation::Fusion> list_fusions(const Plan& plan);
/// Only those whose nodes, by these entries, run.
std::vector<Explanation::Miss> list_near_misses(const Plan& plan,
                                                std::span<const Explanation::NodeEntry> nodes);

}  // namespace bp
