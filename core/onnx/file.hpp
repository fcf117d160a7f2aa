// A file open for reading, whose ranges are mapped or copied on demand.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

namespace bp::onnx {

/// Thread-safe. The results of its calls outlive it.
class File {
 public:
  /// Throws BP_UNAVAILABLE if it cannot be opened, and BP_INVALID unless it is a regular file.
  explicit File(std::string path);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  uint64_t size() const { return size_; }
  /// A read-only mapping, which ends with the result.
  Bytes map(uint64_t offset, size_t size) const;
  /// A copy, aligned to 64 bytes.
  Bytes copy(uint64_t offset, size_t size) const;
  /// Maps a large range that is aligned in the file, and copies any other.
  Bytes read(uint64_t offset, size_t size, size_t alignment) const;

 private:
  void check(uint64_t offset, size_t size) const;

  std::string path_;
  int descriptor_ = -1;
  uint64_t size_ = 0;
  int64_t modified_ = 0;
};

/// Like allocate_aligned, but a large block goes straight back to the system when it is released.
std::shared_ptr<void> allocate_pages(size_t size);

inline std::string_view view(const Bytes& bytes) {
  return {static_cast<const char*>(bytes.data), bytes.size};
}

/// A path for a message: like `quote`, but never cut short.
std::string quote_path(std::string_view path);

/// Replaces a file with `header` followed by `body`.
void write_file(const std::string& path, std::string_view header, std::string_view body);

}  // namespace bp::onnx
