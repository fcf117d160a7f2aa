// Finds memory that is lost each time some work is repeated.
#pragma once

#include <functional>
#include <string>

#include "subject.hpp"

namespace backplane::conformance {

struct Repetition {
  const char* unit;        ///< What one repeat is: "run".
  size_t first;            ///< The repeats in the first batch. Each further one is twice as long.
  size_t most;             ///< A cache is expected to be full after this many.
  int64_t least_host = 1;  ///< Fewer bytes of host memory for each repeat are no leak.
};

/// Repeats `work` in batches until one leaves as much memory free as it found, on the host and on
/// the device. Throws Wrong if none does.
void expect_no_leak(const Subject& subject, const Repetition& repetition,
                    const std::function<void()>& work);

}  // namespace backplane::conformance
