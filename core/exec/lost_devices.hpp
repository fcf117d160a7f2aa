// Planning around devices whose plugin's process has ended.
#pragma once

#include "device/device.hpp"
#include "route/plan.hpp"

namespace bp {

// `devices` match the targets.

/// Whether the plan has a kernel on a lost device.
bool runs_on_lost(const Plan& plan, std::span<const DevicePtr> devices);
/// Makes each lost device refuse all work, and returns whether any is news to the request. Throws
/// the loss instead if it is of the one device that was asked for.
bool rule_out_lost(PlanRequest& request, std::span<const DevicePtr> devices);
/// Throws an error of planning, with the loss that may have led to it.
[[noreturn]] void fail_after_loss(const PlanRequest& request, const Error& error);

}  // namespace bp
