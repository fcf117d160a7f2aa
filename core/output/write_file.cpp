#include "output/write_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>
#include <optional>

#include "output/descriptor.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxLinks = 40;

/// The functions that return an int give zero, or the errno of the failure.
struct Content {
  std::string_view header, body;
  bool dry_run = false;

  off_t size() const { return static_cast<off_t>(header.size() + body.size()); }

  int write_to(const Descriptor& file) const {
    for (std::string_view bytes : {header, body}) {
      while (!bytes.empty()) {
        const ssize_t count = write(file.get(), bytes.data(), bytes.size());
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
      }
    }
    return 0;
  }
};

/// Where links lead, even if nothing is there yet. Nothing for a link such as /dev/stdout, which
/// stands for an open file and not for a name.
std::optional<fs::path> final_name(fs::path path) {
  std::error_code error;
  for (int links = 0; fs::is_symlink(path, error); ++links) {
    const fs::path folder = fs::canonical(path.parent_path() / ".", error);
    if (links == kMaxLinks || folder.native().starts_with("/proc/")) return std::nullopt;
    path = folder / fs::read_symlink(path, error);
  }
  return path;
}

/// Writes a new file beside `path`, and renames it. `earlier` is null if there is no file yet.
int replace(const fs::path& path, const struct stat* earlier, const Content& content) {
  static std::atomic<uint64_t> drafts;
  for (;;) {
    const fs::path draft = path.parent_path() / concat(".backplane-", getpid(), "-", ++drafts);
    Descriptor file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC,
                         earlier != nullptr ? 0600 : 0666));
    if (file.get() < 0 && errno == EEXIST) continue;
    if (file.get() < 0) return errno;
    if (content.dry_run) return unlink(draft.c_str()) == 0 ? 0 : errno;
    int code = content.write_to(file);
    if (code == 0 && earlier != nullptr) {
      // Both are as far as the user and the file system allow.
      std::ignore = fchown(file.get(), earlier->st_uid, earlier->st_gid) == 0 ||
                    fchown(file.get(), static_cast<uid_t>(-1), earlier->st_gid) == 0;
      fchmod(file.get(), earlier->st_mode & ACCESSPERMS);
      // Some failures show only when the data reaches the disk.
      if (fdatasync(file.get()) != 0 && errno != EINVAL) code = errno;
    }
    if (code == 0) code = file.close();
    if (code == 0 && rename(draft.c_str(), path.c_str()) != 0) code = errno;
    if (code != 0) unlink(draft.c_str());
    return code;
  }
}

/// For what cannot be replaced. A regular file is given its room before any of it changes.
int overwrite(const std::string& path, bool regular, const Content& content) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (file.get() < 0) return errno;
  if (regular && fallocate(file.get(), FALLOC_FL_KEEP_SIZE, 0, content.size()) != 0 &&
      errno != EOPNOTSUPP) {
    return errno;
  }
  if (regular && ftruncate(file.get(), content.size()) != 0) return errno;
  const int code = content.write_to(file);
  return code != 0 ? code : file.close();
}

int store(const std::string& path, const Content& content) {
  const std::optional<fs::path> name = final_name(path);
  struct stat earlier{};
  if (stat(path.c_str(), &earlier) != 0) {
    return errno == ENOENT && name ? replace(*name, nullptr, content) : errno;
  }
  const bool regular = S_ISREG(earlier.st_mode);
  if (S_ISDIR(earlier.st_mode)) return EISDIR;
  if (faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0) return errno;
  if (regular && name) {
    const int code = replace(*name, &earlier, content);
    // The folder may be closed to the user, or the file may be mounted on its own.
    if (code != EACCES && code != EPERM && code != EROFS && code != EBUSY) return code;
  }
  return content.dry_run ? 0 : overwrite(path, regular, content);
}

void check(int code, const std::string& path) {
  if (code == 0) return;
  throw std::system_error(code, std::generic_category(), "cannot write " + quote_path(path));
}

}  // namespace

void write_file(const std::string& path, std::string_view header, std::string_view body) {
  check(store(path, {header, body}), path);
}

void require_writable(const std::string& path) { check(store(path, {{}, {}, true}), path); }

}  // namespace bp
