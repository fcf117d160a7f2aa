// Host memory that another process can map. Thread-safe.
//
// Blocks lie in anonymous files that cannot change their size, so no name is left behind, and the
// other process cannot make an access fault. A process that forks keeps its own copy of them, as of
// any other memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace bp {

enum class SharedUse {
  work,
  zeros,     ///< Starts as zeros, and a page costs nothing until it is touched.
  constant,  ///< Written once. The other process may only read it.
};

/// One file, mapped whole. It goes when its last block does.
struct SharedFile {
  uint64_t id = 0;  ///< No other file of the process has it.
  int descriptor = -1;
  char* start = nullptr;
  size_t size = 0;
  bool constant = false;
};

struct SharedPlace {
  std::shared_ptr<const SharedFile> file;  ///< Null for memory that is not shared.
  size_t offset = 0;
};

/// Aligned to 256 bytes. Null if there is no memory.
void* allocate_shared(size_t bytes, SharedUse use) noexcept;
void free_shared(void* block) noexcept;
/// The same as an owner. Throws if there is no memory.
std::shared_ptr<void> shared_block(size_t bytes, SharedUse use);
SharedPlace find_shared(const void* address);

/// Maps a file so that it can have huge pages. Null on failure.
char* map_shared_file(int descriptor, size_t size, bool writable) noexcept;
/// Closes a descriptor that took the number of a closed standard stream, and returns a copy.
int above_standard_streams(int descriptor) noexcept;

}  // namespace bp
