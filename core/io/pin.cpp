#include "io/pin.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "base/error.hpp"

namespace bp {
namespace {

/// Any number that no file starts with.
constexpr uint64_t kMark = 0x9d3c'51e7'a80b'f426;

/// A memcpy through a pipe. False if a page of either side has vanished.
bool copy_in_kernel(void* to, const void* from, size_t size) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    const int code = errno;
    fail(BP_UNAVAILABLE,
         "cannot read the model's weights: ", std::generic_category().message(code));
  }
  const Descriptor outlet(ends[0]), inlet(ends[1]);
  for (size_t done = 0; done < size;) {
    const ssize_t count = write(inlet.get(), static_cast<const char*>(from) + done, size - done);
    if (count <= 0) return false;
    const auto bytes = static_cast<size_t>(count);
    if (::read(outlet.get(), static_cast<char*>(to) + done, bytes) != count) return false;
    done += bytes;
  }
  return true;
}

}  // namespace

Pin::Pin(const File& file) {
  const auto map = [&](int protection, int flags) {
    return own_mapping(mmap(nullptr, sizeof kMark, protection, flags, file.descriptor(), 0),
                       sizeof kMark);
  };
  page_ = map(PROT_READ, MAP_SHARED);
  marked_page_ = map(PROT_READ | PROT_WRITE, MAP_PRIVATE);
  if (marked_page_ && !copy_in_kernel(marked_page_.get(), &kMark, sizeof kMark)) {
    marked_page_.reset();
  }
}

bool Pin::read(uint64_t offset, size_t size, void* to) const {
  // With an old size of 0, this makes a second mapping and leaves the first.
  const size_t length = offset + size;
  const auto mapping = own_mapping(mremap(page_.get(), 0, length, MREMAP_MAYMOVE), length);
  if (!mapping) fail(BP_OUT_OF_MEMORY, "the host cannot map ", byte_size(length));
  return copy_in_kernel(to, static_cast<const char*>(mapping.get()) + offset, size);
}

bool Pin::was_emptied() const {
  uint64_t mark = 0;
  return marked_page_ && (!copy_in_kernel(&mark, marked_page_.get(), sizeof mark) || mark != kMark);
}

}  // namespace bp
