// Short copies and fills, on the calling thread.
#pragma once

#include <cstddef>
#include <cstring>

namespace backplane::cpu {

/// memcpy, without a call for a single element.
inline void copy_bytes(void* to, const void* from, size_t bytes) {
  switch (bytes) {
    case 1: std::memcpy(to, from, 1); break;
    case 2: std::memcpy(to, from, 2); break;
    case 4: std::memcpy(to, from, 4); break;
    case 8: std::memcpy(to, from, 8); break;
    default: std::memcpy(to, from, bytes);
  }
}

/// Copies `count` runs of `bytes`, which lie those steps apart.
void copy_runs(const std::byte* from, size_t from_step, std::byte* to, size_t to_step, size_t bytes,
               size_t count);

/// Repeats one element.
void fill_elements(void* to, const void* element, size_t width, size_t count);

}  // namespace backplane::cpu
