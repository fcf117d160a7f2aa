// The option `guard`: catching kernels that write too much or too little.
#pragma once

#include "exec/schedule.hpp"

namespace bp {

/// Fills the action's outputs and scratch, and the bytes around them, with a pattern: NaN for
/// floats.
void poison(const Schedule& schedule, const Action& action, Streams& streams);
/// Waits for the kernel, and throws if the bytes around them have changed.
void check_guards(const Schedule& schedule, const Action& action, Streams& streams);

}  // namespace bp
