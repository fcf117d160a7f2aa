// Ranking by order keys.
#pragma once

#include "reference/elements.hpp"

namespace reference {

/// The places of the `k` largest keys, largest first. Of equal keys, the earlier comes first.
Ints largest_keys(const Ints& keys, Index k);

}  // namespace reference
