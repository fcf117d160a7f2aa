#include "onnx/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace bp::onnx {
namespace {

/// Below this, a mapping of its own costs more than a copy on the heap.
constexpr size_t kWorthMapping = size_t{128} << 10U;
constexpr size_t kHugePage = size_t{2} << 20U;

std::string system_message(int code) { return std::generic_category().message(code); }

int64_t modification_stamp(const struct stat& status) {
  return (int64_t{status.st_mtim.tv_sec % 1'000'000'000} * 1'000'000'000) + status.st_mtim.tv_nsec;
}

std::shared_ptr<void> own_mapping(void* start, size_t length) {
  return {start, [length](void* pointer) { munmap(pointer, length); }};
}

/// Zero, or the errno of the failure.
int write_all(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) bytes.remove_prefix(static_cast<size_t>(count));
  }
  return 0;
}

}  // namespace

std::string quote_path(std::string_view path) {
  std::string text = "'";
  for (size_t start = 0; start < path.size();) {
    const size_t end = std::min(path.find('/', start + 1), path.size());
    text += printable(path.substr(start, end - start));
    start = end;
  }
  return text + "'";
}

std::shared_ptr<void> allocate_pages(size_t size) {
  if (size < kWorthMapping) return allocate_aligned(size);
  // The slack lets the block start on a huge page. It is never touched, so it costs no memory.
  const size_t slack = size < kHugePage ? 0 : kHugePage;
  void* start =
      mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) fail(BP_OUT_OF_MEMORY, "the host cannot allocate ", byte_size(size));
  std::shared_ptr<void> mapping = own_mapping(start, size + slack);
  char* block = static_cast<char*>(start);
  if (slack > 0) {
    block += -reinterpret_cast<uintptr_t>(start) % kHugePage;
    madvise(block, size - (size % kHugePage), MADV_HUGEPAGE);
  }
#ifdef MADV_POPULATE_WRITE
  // One call is much cheaper than a fault for each page.
  madvise(block, size, MADV_POPULATE_WRITE);
#endif
  return {std::move(mapping), block};
}

File::File(std::string path) : path_(std::move(path)) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  descriptor_ = open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor_ < 0) {
    const int code = errno;
    fail(BP_UNAVAILABLE, "cannot open ", quote_path(path_), ": ", system_message(code));
  }
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail(BP_INVALID, quote_path(path_),
         S_ISDIR(status.st_mode) ? " is a directory, not a file" : " is not a regular file");
  }
  size_ = static_cast<uint64_t>(status.st_size);
  modified_ = modification_stamp(status);
}

File::~File() { close(descriptor_); }

void File::check(uint64_t offset, size_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(BP_INVALID, size, " bytes at offset ", offset, " run past the end of ", quote_path(path_),
         ", which has ", size_, " bytes; it may be cut off");
  }
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || static_cast<uint64_t>(status.st_size) != size_ ||
      modification_stamp(status) != modified_) {
    fail(BP_UNAVAILABLE, quote_path(path_), " has changed since it was loaded; load it again");
  }
}

Bytes File::map(uint64_t offset, size_t size) const {
  if (size < kWorthMapping) return copy(offset, size);
  check(offset, size);
  const size_t lead = offset % static_cast<size_t>(sysconf(_SC_PAGESIZE));
  void* start = mmap(nullptr, lead + size, PROT_READ, MAP_PRIVATE, descriptor_,
                     static_cast<off_t>(offset - lead));
  // Some file systems cannot map.
  if (start == MAP_FAILED) return copy(offset, size);
  return {static_cast<const char*>(start) + lead, size, own_mapping(start, lead + size)};
}

Bytes File::copy(uint64_t offset, size_t size) const {
  check(offset, size);
  const std::shared_ptr<void> block = allocate_pages(size);
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(block.get()) + done, size - done,
                                static_cast<off_t>(offset + done));
    const int code = count == 0 ? EIO : errno;
    if (count > 0) {
      done += static_cast<size_t>(count);
    } else if (code != EINTR) {
      fail(BP_FAILED, "cannot read ", quote_path(path_), ": ", system_message(code));
    }
  }
  return {block.get(), size, block};
}

Bytes File::read(uint64_t offset, size_t size, size_t alignment) const {
  return offset % alignment == 0 ? map(offset, size) : copy(offset, size);
}

void write_file(const std::string& path, std::string_view header, std::string_view body) {
  const int descriptor = open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  int code = descriptor < 0 ? errno : write_all(descriptor, header);
  if (code == 0) code = write_all(descriptor, body);
  if (descriptor >= 0 && close(descriptor) != 0 && code == 0) code = errno;
  if (code != 0) fail(BP_FAILED, "cannot write ", quote_path(path), ": ", system_message(code));
}

}  // namespace bp::onnx
