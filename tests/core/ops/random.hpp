// A seeded generator that gives the same numbers with every standard library.
#pragma once

#include <cstddef>
#include <cstdint>

struct Random {
  uint64_t state = 1;
  int64_t below(size_t limit) {
    state = (state * 6364136223846793005U) + 1442695040888963407U;
    return static_cast<int64_t>((state >> 33U) % limit);
  }
};
