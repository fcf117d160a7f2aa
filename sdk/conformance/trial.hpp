// Runs a case's script on the device and on `reference`, and compares the two.
#pragma once

#include "catalogue.hpp"
#include "subject.hpp"

namespace backplane::conformance {

/// Returns if the case passes. Throws Skip unless the device itself computed every node.
void run_trial(const Subject& subject, const Case& test);

}  // namespace backplane::conformance
