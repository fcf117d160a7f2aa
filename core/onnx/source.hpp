// The bytes being parsed, and how to get at a part of them again later.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "onnx/file.hpp"

namespace bp::onnx {

using Loader = std::function<Bytes()>;

/// Loaders outlive the source.
class Source {
 public:
  /// External data is looked for under `folder`; if that is empty, it is refused.
  static Source from_memory(Bytes bytes, const std::string& folder);
  /// External data is looked for under the given folder and, if the file is a link, the real one.
  static Source from_file(const std::string& path);

  std::string_view text() const { return view(bytes_); }
  /// Loads `part` of text(). It keeps no mapping of a file alive between calls.
  Loader part(std::string_view part, size_t alignment) const;
  /// Loads a range of another file, which is not looked at until then.
  Loader external(std::string_view location, uint64_t offset, size_t size, size_t alignment) const;

 private:
  Bytes bytes_;
  std::shared_ptr<const File> file_;
  std::shared_ptr<const std::vector<std::string>> folders_;  ///< Absolute, with links resolved.
};

}  // namespace bp::onnx
