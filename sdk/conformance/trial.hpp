// Runs a case's script on the device and on `reference`, and compares the two.
#pragma once

#include "catalogue.hpp"
#include "subject.hpp"

namespace backplane::conformance {

/// Throws unless the case passes: Skip, if the device itself did not take every node. Returns
/// whether there was anything to compute.
bool run_trial(Subject& subject, const Case& test);

/// Whether the device would take every node of the case. It only plans.
bool would_take(const Subject& subject, const Case& test);

}  // namespace backplane::conformance
