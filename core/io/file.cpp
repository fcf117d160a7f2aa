#include "io/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/error.hpp"

namespace bp {
namespace {

/// Below this, a mapping of its own costs more than a block of the heap.
constexpr size_t kWorthMapping = size_t{128} << 10U;
constexpr size_t kHugePage = size_t{2} << 20U;

std::string system_message(int code) { return std::generic_category().message(code); }

File::Stamp stamp_of(const struct stat& status) {
  return {static_cast<uint64_t>(status.st_size), status.st_mtim.tv_sec, status.st_mtim.tv_nsec};
}

std::shared_ptr<void> anonymous_pages(size_t size, size_t slack, int flags) {
  std::shared_ptr<void> mapping = own_mapping(mmap(nullptr, size + slack, PROT_READ | PROT_WRITE,
                                                   MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0),
                                              size + slack);
  if (!mapping) fail(BP_OUT_OF_MEMORY, "the host cannot allocate ", byte_size(size));
  return mapping;
}

}  // namespace

std::shared_ptr<void> own_mapping(void* start, size_t length) {
  if (start == MAP_FAILED) return nullptr;
  return {start, [length](void* pointer) { munmap(pointer, length); }};
}

std::shared_ptr<void> allocate_pages(size_t size) {
  if (size < kWorthMapping) return allocate_aligned(size);
  // The slack lets the block start on a huge page. It is never touched, so it costs no memory.
  const size_t slack = size < kHugePage ? 0 : kHugePage;
  std::shared_ptr<void> mapping = anonymous_pages(size, slack, 0);
  char* block = static_cast<char*>(mapping.get());
  if (slack > 0) {
    block += -reinterpret_cast<uintptr_t>(block) % kHugePage;
    madvise(block, size - (size % kHugePage), MADV_HUGEPAGE);
  }
  constexpr int kPopulate = 23;  // MADV_POPULATE_WRITE, which older headers lack.
  // One call is much cheaper than a fault for each page.
  madvise(block, size, kPopulate);
  return {std::move(mapping), block};
}

std::shared_ptr<void> reserve_pages(size_t size) {
  std::shared_ptr<void> mapping = anonymous_pages(size, 1, MAP_NORESERVE);
  madvise(mapping.get(), size, MADV_NOHUGEPAGE);
  return mapping;
}

Bytes copy_of(std::string_view bytes) {
  const std::shared_ptr<void> block = allocate_pages(bytes.size());
  if (!bytes.empty()) std::memcpy(block.get(), bytes.data(), bytes.size());
  return {block.get(), bytes.size(), block};
}

// Without O_NONBLOCK, opening a named pipe would wait for a writer.
File::File(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor() < 0) {
    const int code = errno;
    fail(BP_UNAVAILABLE, "cannot open ", quote_path(path_), ": ", system_message(code));
  }
  struct stat status{};
  if (fstat(descriptor(), &status) != 0 || !S_ISREG(status.st_mode)) {
    fail(BP_INVALID, quote_path(path_),
         S_ISDIR(status.st_mode) ? " is a directory, not a file" : " is not a regular file");
  }
  identity_ = {status.st_dev, status.st_ino};
  stamp_ = stamp_of(status);
}

File::Stamp File::current_stamp() const {
  struct stat status{};
  return fstat(descriptor(), &status) == 0 ? stamp_of(status) : Stamp();
}

bool File::read(uint64_t offset, size_t size, void* to) const {
  for (size_t done = 0; done < size;) {
    const ssize_t count = pread(descriptor(), static_cast<char*>(to) + done, size - done,
                                static_cast<off_t>(offset + done));
    const int code = errno;
    if (count == 0) return false;
    if (count > 0) {
      done += static_cast<size_t>(count);
    } else if (code != EINTR) {
      fail(BP_FAILED, "cannot read ", quote_path(path_), ": ", system_message(code));
    }
  }
  return true;
}

Bytes File::read_all() const {
  const std::shared_ptr<void> block = allocate_pages(stamp_.size);
  if (!read(0, stamp_.size, block.get()) || current_stamp() != stamp_) {
    fail(BP_UNAVAILABLE, quote_path(path_), " was written to while it was being read");
  }
  return {block.get(), stamp_.size, block};
}

}  // namespace bp
