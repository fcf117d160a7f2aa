#include "onnx/source.hpp"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "base/error.hpp"
#include "onnx/foreign.hpp"

namespace bp::onnx {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

/// Parts up to this size are copied while parsing, which saves two system calls for each.
constexpr size_t kCopiedAtOnce = 1024;
constexpr size_t kLongestLocation = 4096;
/// No Git LFS pointer or error page that we would recognise needs more.
constexpr uint64_t kSniffed = 512;

Bytes copy_of(std::string_view part) {
  const std::shared_ptr<void> block = allocate_pages(part.size());
  if (!part.empty()) std::memcpy(block.get(), part.data(), part.size());
  return {block.get(), part.size(), block};
}

/// Also for a path that does not exist.
fs::path real_path(const fs::path& path) {
  std::error_code error;
  const fs::path absolute = fs::absolute(path, error);
  const fs::path real = fs::weakly_canonical(absolute, error);
  return error ? absolute : real;
}

bool lies_under(const std::string& path, const std::string& folder) {
  return path.starts_with(folder) && (folder.ends_with('/') || path[folder.size()] == '/');
}

void check_location(std::string_view location) {
  if (location.empty() || location.size() > kLongestLocation ||
      location.find('\0') != std::string_view::npos) {
    fail(BP_INVALID, "its external data has the unusable location ", quote(location));
  }
  const fs::path path = fs::path(location).lexically_normal();
  if (path.is_absolute()) {
    fail(BP_INVALID, "its external data has the absolute path ", quote_path(location),
         ", and only paths inside the model's folder are allowed");
  }
  if (*path.begin() == "..") {
    fail(BP_INVALID, "its external data ", quote_path(location), " is outside the model's folder");
  }
}

/// A hub's cache links both the model and its data into one folder of blobs, so a link may lead
/// anywhere under either of the model's folders.
std::string locate(const Folders& folders, const std::string& location) {
  for (const std::string& folder : folders) {
    std::error_code error;
    std::string real = fs::canonical(fs::path(folder) / location, error);
    if (error) continue;
    if (std::ranges::any_of(folders, [&](const auto& root) { return lies_under(real, root); })) {
      return real;
    }
    fail(BP_INVALID, "the external data ", quote_path(location), " leads to ", quote_path(real),
         ", outside the model's folder");
  }
  fail(BP_UNAVAILABLE, "the model's weights file ", quote_path(location), " is missing from ",
       quote_path(folders.front()));
}

}  // namespace

Source Source::from_memory(Bytes bytes, const std::string& folder) {
  Source source;
  source.bytes_ = std::move(bytes);
  if (!folder.empty()) source.folders_ = std::make_shared<Folders>(1, real_path(folder).string());
  return source;
}

Source Source::from_file(const std::string& path) {
  Source source;
  source.file_ = std::make_shared<File>(path);
  source.bytes_ = source.file_->map(0, source.file_->size());
  source.folders_ = std::make_shared<Folders>(Folders{
      real_path(fs::path(path).parent_path() / ".").string(), real_path(path).parent_path()});
  return source;
}

Loader Source::part(std::string_view part, size_t alignment) const {
  if (part.size() <= kCopiedAtOnce) return [bytes = copy_of(part)] { return bytes; };
  if (file_) {
    const auto offset = static_cast<uint64_t>(part.data() - text().data());
    return [file = file_, offset, size = part.size(), alignment] {
      return file->read(offset, size, alignment);
    };
  }
  return [owner = bytes_.owner, part, alignment] {
    if (reinterpret_cast<uintptr_t>(part.data()) % alignment != 0) return copy_of(part);
    return Bytes{part.data(), part.size(), owner};
  };
}

Loader Source::external(std::string_view location, uint64_t offset, size_t size,
                        size_t alignment) const {
  check_location(location);
  if (!folders_) {
    fail(BP_INVALID, "its data is in the external file ", quote_path(location),
         ", and no folder was given to look in");
  }
  // The file is opened for each load, because some models have thousands of them.
  return [folders = folders_, location = std::string(location), offset, size, alignment] {
    const File file(locate(*folders, location));
    if (file.size() <= kSniffed && is_lfs_pointer(view(file.copy(0, file.size())))) {
      fail(BP_UNAVAILABLE, "the model's weights file ", quote_path(location),
           " is a Git LFS pointer; fetch the real file with 'git lfs pull'");
    }
    return file.read(offset, size, alignment);
  };
}

}  // namespace bp::onnx
