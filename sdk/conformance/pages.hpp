// Host tensors on pages that fault when touched: to catch reads outside an input, and to stop a
// kernel halfway.
#pragma once

#include <backplane/backplane.hpp>
#include <functional>
#include <stdexcept>

namespace backplane::conformance {

using Run = std::function<void(const Inputs& inputs, const std::vector<Tensor>& outputs)>;

/// Calls `run` with copies of the inputs that each end at an unreadable page, and with no outputs.
/// A kernel that touches such a page crashes, in a stage that names the input.
void run_fenced(const Inputs& inputs, const Run& run);

/// Calls `run` with copies of the inputs, and with outputs like `shaped`. Whenever a kernel first
/// touches either half of a tensor, it is stopped while another thread calls `meanwhile`. Returns
/// false if one such call took over `patience` seconds, as it does where runs cannot overlap.
bool run_paused(const Inputs& inputs, const std::vector<Tensor>& shaped, const Run& run,
                const std::function<void()>& meanwhile, double patience);

/// The stage of `run_paused`. A plugin's thread that blocks SIGSEGV crashes in it, through no
/// fault.
inline constexpr char kPausedStage[] = "running, with pauses for another thread's run";

}  // namespace backplane::conformance
