// A hold on a file that takes no descriptor, and outlasts the file's name.
#pragma once

#include "io/file.hpp"

namespace bp {

/// Two mappings of the file's first page. Only the kernel ever looks at them, in system calls that
/// fail where a load would raise SIGBUS. Thread-safe.
class Pin {
 public:
  /// Holds nothing.
  Pin() = default;
  /// Holds nothing if the file cannot be mapped.
  explicit Pin(const File& file);

  bool holds() const { return page_ != nullptr; }
  /// Like File::read. Slower, so it is for a file that has lost its name.
  bool read(uint64_t offset, size_t size, void* to) const;
  /// Whether the file has been emptied since, as `cp` and fopen do before they write.
  bool was_emptied() const;

 private:
  std::shared_ptr<void> page_;  ///< Shared, which lets mremap map more of the same file.
  /// Private, and marked. Truncation is the only thing that discards a private copy of a page.
  std::shared_ptr<void> marked_page_;
};

}  // namespace bp
