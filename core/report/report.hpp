// A plan as text.
#pragma once

#include "route/plan.hpp"

namespace bp {

/// A few lines: where the nodes run, and what implementing next would help most.
std::string plan_summary(const Plan& plan);
/// A line for each node of the file, and for each transfer.
std::string plan_nodes(const Plan& plan);
std::string plan_json(const Plan& plan);
/// A Graphviz graph of the kernels, coloured by device.
std::string plan_dot(const Plan& plan);

}  // namespace bp
