// The bytes being parsed, and how to get at a part of them again later.
#pragma once

#include <functional>
#include <string>

#include "io/snapshot.hpp"

namespace bp::onnx {

class ExternalFiles;

using Loader = std::function<Bytes()>;

/// Loaders outlive the source, and give the bytes that the files had when they were parsed.
class Source {
 public:
  /// External data is looked for under `folder`; if that is empty, it is refused.
  static Source from_memory(Bytes bytes, const std::string& folder);
  /// For a model. External data is looked for under the given folder and, if the file is a link,
  /// the real one.
  static Source from_file(const std::string& path);

  /// Of a file, the elements of large tensors are left out: only `part` can give them.
  std::string_view text() const { return view(bytes_); }
  /// Loads `part` of text().
  Loader part(std::string_view part, size_t alignment) const;
  /// Loads a range of another file. If that file is missing or unfit, the loader says so.
  Loader external(std::string_view location, uint64_t offset, size_t size) const;

 private:
  Bytes bytes_;
  std::shared_ptr<const Snapshot> file_;
  std::shared_ptr<ExternalFiles> external_;
};

}  // namespace bp::onnx
