// A block of host memory and whatever keeps it alive.
#pragma once

#include <cstddef>
#include <memory>

namespace bp {

struct Bytes {
  const void* data = nullptr;
  size_t size = 0;
  std::shared_ptr<const void> owner;
};

/// Uninitialised, aligned to 64 bytes, and never null. Throws if there is no memory.
std::shared_ptr<void> allocate_aligned(size_t size);

}  // namespace bp
