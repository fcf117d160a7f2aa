// Small graphs made at random from a plugin's own float ops, to try whatever it fuses.
#pragma once

#include "catalogue.hpp"

namespace backplane::conformance {

/// The same declarations always give the same cases. `thorough` adds each op followed by each, in
/// several ways. Those that matter most come first.
std::vector<Case> graph_cases(const Declarations& declarations, bool thorough);

}  // namespace backplane::conformance
