// Runs a case's script on the device and on `reference`, and compares the two.
#pragma once

#include "catalogue.hpp"
#include "subject.hpp"

namespace backplane::conformance {

/// Throws unless the case passes: Skip, if the device itself did not take every node. Returns
/// whether there was anything to compute.
bool run_trial(const Subject& subject, const Case& test);

}  // namespace backplane::conformance
