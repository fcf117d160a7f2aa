// A file as it was when it was opened, to be read later without a descriptor held meanwhile.
#pragma once

#include <atomic>
#include <vector>

#include "io/pin.hpp"

namespace bp {

/// A small file is kept in memory. A large one is pinned, so that it can be renamed, replaced or
/// deleted, and is read on demand. Only writing into it can then lose its bytes, which is noticed:
/// a block that was read before must have the same digest, and any other is read only while the
/// file shows no sign of a write. Thread-safe.
class Snapshot {
 public:
  static constexpr size_t kBlock = size_t{16} << 10U;

  /// What the files of one model may still take, however many they are.
  struct Budget {
    uint64_t kept_bytes = uint64_t{4} << 20U;
    size_t pins = 4096;  ///< A process may have only so many mappings.
  };

  /// `path` finds the file again from any working directory.
  Snapshot(const File& file, std::string path, Budget& budget);

  uint64_t size() const { return stamp_.size; }
  /// A copy, aligned to 64 bytes. Throws BP_INVALID for a range past the end, and BP_UNAVAILABLE if
  /// the bytes are lost.
  Bytes read(uint64_t offset, size_t size) const;
  void read(uint64_t offset, size_t size, char* to) const;
  /// Takes the digests at both ends of a range, which show up a write that hides its other traces.
  void sample(uint64_t offset, size_t size) const;

 private:
  class Reader;

  void check_range(uint64_t offset, size_t size) const;

  std::string path_;
  File::Identity identity_;
  File::Stamp stamp_;
  Bytes kept_;
  Pin pin_;
  mutable std::vector<std::atomic<uint64_t>> digests_;  ///< For each block; 0 until it is read.
};

}  // namespace bp
