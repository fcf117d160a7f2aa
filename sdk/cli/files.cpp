#include "files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "output.hpp"

namespace backplane::cli {
namespace {

namespace fs = std::filesystem;

/// The regular file, present or not, that a path leads to. Empty if there is none to replace.
fs::path replaceable(fs::path path) {
  constexpr int kMostLinks = 40;
  std::error_code error;
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path folder = fs::canonical(fs::absolute(path, error).parent_path(), error);
    // A link there stands for an open descriptor, which would not follow a new file.
    if (error || folder.string().starts_with("/proc/")) return {};
    path = folder / path.filename();
    const fs::file_status status = fs::symlink_status(path, error);
    if (!fs::is_symlink(status))
      return fs::is_regular_file(status) || !fs::exists(status) ? path : "";
    path = folder / fs::read_symlink(path, error);
  }
  return {};
}

/// A file beside the target, which takes its place on `commit`, or else the target itself.
class Draft {
 public:
  explicit Draft(const fs::path& path) : name_(path), target_(replaceable(path)) {
    struct stat earlier{};
    const bool exists = stat(path.c_str(), &earlier) == 0;
    if (exists && access(path.c_str(), W_OK) != 0) cannot_write();
    if (S_ISDIR(earlier.st_mode)) cannot_write(EISDIR);
    if (target_.empty()) {
      if (!exists) cannot_write();
      return;
    }
    const fs::path draft =
        target_.parent_path() / (".backplane-" + std::to_string(std::random_device()()));
    file_ = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
    // A file may be writable in a folder that is not.
    if (file_ < 0 && exists && (errno == EACCES || errno == EROFS)) return;
    if (file_ < 0) cannot_write();
    draft_ = draft;
    if (exists) fchmod(file_, earlier.st_mode & ACCESSPERMS);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    if (file_ >= 0) close(file_);
    if (!draft_.empty()) unlink(draft_.c_str());
  }

  void commit(const std::string& text) {
    if (!draft_.empty()) {
      write_all(text);
      if (rename(draft_.c_str(), target_.c_str()) == 0) return draft_.clear();
      // A file that is mounted into a container cannot be replaced.
      if (errno != EBUSY) cannot_write();
    }
    file_ = open(name_.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC);
    if (file_ < 0) cannot_write();
    write_all(text);
  }

 private:
  void write_all(std::string_view text) {
    while (!text.empty()) {
      const ssize_t written = write(file_, text.data(), text.size());
      if (written < 0) cannot_write();
      text.remove_prefix(written);
    }
    if (close(std::exchange(file_, -1)) != 0) cannot_write();
  }

  [[noreturn]] void cannot_write(int cause = errno) const {
    throw std::system_error(cause, std::generic_category(), "cannot write " + quote(name_));
  }

  fs::path name_;
  fs::path target_;
  fs::path draft_;
  int file_ = -1;
};

}  // namespace

void write_file(const fs::path& path, const std::string& text) { Draft(path).commit(text); }

void require_writable(const fs::path& path) { const Draft unused(path); }

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) throw std::system_error(error, "cannot make the folder " + quote(path));
}

}  // namespace backplane::cli
