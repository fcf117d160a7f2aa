// How much of each device's memory a plan may take.
#pragma once

#include "route/footprint.hpp"

namespace bp {

/// A device's size, or the cap on it if that is less. For host memory, only the cap.
std::optional<uint64_t> capacity_of(const PlanRequest& request, int target);
const Room& room_of(const PlanRequest& request, int target);

/// Both are in bytes.
struct Budget {
  uint64_t bytes = UINT64_MAX;
  uint64_t reserve = 0;  ///< The least room for values, where their shapes are not known.

  /// By how much the work is too large.
  uint64_t excess(const MemoryUse& use) const;
};

/// For a device that is offered the work whose needs are `use`. The host has no budget to plan by.
Budget budget_of(const PlanRequest& request, int target, const MemoryUse& use);
/// "the 3.0 GiB that memory_limit leaves on acme:0"
std::string describe_budget(const PlanRequest& request, int target, const Budget& budget);

/// Whether any device has a budget.
bool has_budgets(const PlanRequest& request);
/// By how many bytes a run with inputs of these shapes would pass the plan's budgets.
uint64_t excess(const Plan& plan, const std::optional<std::vector<Shape>>& shapes);
inline bool is_over_budget(const Plan& plan) { return excess(plan, plan.run_shapes) > 0; }
/// Throws if host memory has a cap, and the plan passes it.
void check_host_budget(const Plan& plan);

}  // namespace bp
