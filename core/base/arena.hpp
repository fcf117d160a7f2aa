// Giving offsets in one block of memory to values with known lifetimes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace bp {

constexpr size_t kArenaAlignment = 256;

struct ArenaBlock {
  size_t bytes = 0;
  int32_t first = 0;  ///< It is in use from this step to `last`, both included.
  int32_t last = 0;
  size_t offset = 0;
};

/// Sets the offsets so that blocks in use at one time never overlap, and returns the total size.
size_t lay_out(std::span<ArenaBlock* const> blocks);

}  // namespace bp
