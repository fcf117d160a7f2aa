// Reading files. No file is ever read through a pointer: once another process has cut it short,
// that would end the host with SIGBUS.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.hpp"
#include "output/descriptor.hpp"

namespace bp {

/// A file open for reading.
class File {
 public:
  /// Tells files apart, for as long as something keeps them from being freed.
  struct Identity {
    uint64_t device = 0, inode = 0;
    bool operator==(const Identity&) const = default;
  };
  /// What an ordinary write changes.
  struct Stamp {
    uint64_t size = 0;
    int64_t seconds = 0, nanoseconds = 0;
    bool operator==(const Stamp&) const = default;
  };

  /// Throws BP_UNAVAILABLE if it cannot be opened, and BP_INVALID unless it is a regular file.
  explicit File(std::string path);

  const std::string& path() const { return path_; }
  int descriptor() const { return descriptor_.get(); }
  const Identity& identity() const { return identity_; }
  /// As it was when the file was opened.
  const Stamp& stamp() const { return stamp_; }
  Stamp current_stamp() const;
  /// False if the file ends too soon.
  bool read(uint64_t offset, size_t size, void* to) const;
  /// A copy, aligned to 64 bytes. Throws BP_UNAVAILABLE if the file is written meanwhile.
  Bytes read_all() const;

 private:
  std::string path_;
  Descriptor descriptor_;
  Identity identity_;
  Stamp stamp_;
};

/// Like allocate_aligned, but a large block goes straight back to the system when it is released.
std::shared_ptr<void> allocate_pages(size_t size);
/// Zeros that take no memory until they are written.
std::shared_ptr<void> reserve_pages(size_t size);
/// Takes over the result of mmap or mremap. Null if that failed.
std::shared_ptr<void> own_mapping(void* start, size_t length);
Bytes copy_of(std::string_view bytes);

inline std::string_view view(const Bytes& bytes) {
  return {static_cast<const char*>(bytes.data), bytes.size};
}

}  // namespace bp
