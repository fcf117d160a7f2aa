#include "onnx/parse/source.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <mutex>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "io/foreign.hpp"
#include "onnx/parse/outline.hpp"

namespace bp::onnx {
namespace {

namespace fs = std::filesystem;
using Folders = std::vector<std::string>;

/// Parts up to this size are copied while parsing, which saves several system calls for each.
constexpr size_t kCopiedAtOnce = 1024;
constexpr size_t kLongestLocation = 4096;
/// No Git LFS pointer or error page that we would recognise needs more.
constexpr uint64_t kSniffed = 512;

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

/// A snapshot of each file that a model's tensors name. Thread-safe.
class ExternalFiles {
 public:
  /// `folders` are absolute, with links resolved.
  ExternalFiles(Folders folders, Snapshot::Budget budget)
      : folders_(std::move(folders)), budget_(budget) {}

  /// A file that could not be had is tried again, since its download may have ended.
  const Snapshot& find(const std::string& location) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = files_.find(location); found != files_.end()) return found->second;
    const File file(locate(folders_, location));
    if (file.stamp().size <= kSniffed && is_lfs_pointer(view(file.read_all()))) {
      fail(BP_UNAVAILABLE, "the model's weights file ", quote_path(location),
           " is a Git LFS pointer; fetch the real file with 'git lfs pull'");
    }
    return files_.try_emplace(location, file, file.path(), budget_).first->second;
  }

 private:
  const Folders folders_;
  CallMutex mutex_;  ///< Guards the next two.
  Snapshot::Budget budget_;
  std::map<std::string, Snapshot> files_;
};

Source Source::from_memory(Bytes bytes, const std::string& folder) {
  Source source;
  source.bytes_ = std::move(bytes);
  if (folder.empty()) return source;
  source.external_ =
      std::make_shared<ExternalFiles>(Folders{real_path(folder)}, Snapshot::Budget());
  return source;
}

Source Source::from_file(const std::string& path) {
  Source source;
  Snapshot::Budget budget;
  const fs::path real = real_path(path);
  source.file_ = std::make_shared<Snapshot>(File(path), real, budget);
  source.bytes_ = read_outline(*source.file_);
  source.external_ = std::make_shared<ExternalFiles>(
      Folders{real_path(fs::path(path).parent_path() / "."), real.parent_path()}, budget);
  return source;
}

Loader Source::part(std::string_view part, size_t alignment) const {
  if (part.size() <= kCopiedAtOnce) return [bytes = copy_of(part)] { return bytes; };
  if (file_) {
    const auto offset = static_cast<uint64_t>(part.data() - text().data());
    return [file = file_, offset, size = part.size()] { return file->read(offset, size); };
  }
  return [owner = bytes_.owner, part, alignment] {
    if (reinterpret_cast<uintptr_t>(part.data()) % alignment != 0) return copy_of(part);
    return Bytes{part.data(), part.size(), owner};
  };
}

Loader Source::external(std::string_view location, uint64_t offset, size_t size) const {
  check_location(location);
  if (!external_) {
    fail(BP_INVALID, "its data is in the external file ", quote_path(location),
         ", and no folder was given to look in");
  }
  std::string name(location);
  try {
    const Snapshot& file = external_->find(name);
    if (size <= kCopiedAtOnce) return [bytes = file.read(offset, size)] { return bytes; };
    file.sample(offset, size);
  } catch (const Error& error) {
    // A model can be planned without its weights.
    if (error.status() == BP_OUT_OF_MEMORY) throw;
  }
  return [files = external_, name = std::move(name), offset, size] {
    return files->find(name).read(offset, size);
  };
}

}  // namespace bp::onnx
