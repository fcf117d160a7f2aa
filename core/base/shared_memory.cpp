#include "base/shared_memory.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

#include "base/error.hpp"

namespace bp {
namespace {

constexpr size_t kAlignment = 256;
/// A block of this size has whole pages, and gives them back when it is freed.
constexpr size_t kLargeBlock = size_t{64} << 10U;
constexpr size_t kHugePage = size_t{2} << 20U;
constexpr size_t kSmallestFile = size_t{64} << 20U;
constexpr size_t kMostZeros = size_t{1} << 46U;
constexpr int kCollapse = 25;  ///< MADV_COLLAPSE, which older headers lack.

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

struct File : SharedFile {
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File() {
    if (start != nullptr) munmap(start, size);
    if (descriptor >= 0) close(descriptor);
  }

  void* take(size_t bytes, size_t alignment) {
    const auto hole = std::ranges::find_if(holes, [&](const auto& each) {
      return round_up(each.first, alignment) + bytes <= each.first + each.second;
    });
    if (hole == holes.end()) return nullptr;
    const size_t offset = round_up(hole->first, alignment);
    const size_t end = hole->first + hole->second;
    // The nodes are made first, so that a failure changes nothing.
    std::map<size_t, size_t> block{{offset, bytes}};
    if (offset + bytes < end) holes[offset + bytes] = end - offset - bytes;
    hole->second = offset - hole->first;
    if (hole->second == 0) holes.erase(hole);
    blocks.merge(block);
    return start + offset;
  }

  void give_back(size_t offset) {
    auto hole = holes.insert(blocks.extract(offset)).position;
    if (hole->second >= kLargeBlock && !frozen) discard(offset, hole->second);
    if (hole != holes.begin() && std::prev(hole)->first + std::prev(hole)->second == offset) {
      std::prev(hole)->second += hole->second;
      hole = std::prev(holes.erase(hole));
    }
    if (const auto next = holes.find(hole->first + hole->second); next != holes.end()) {
      hole->second += next->second;
      holes.erase(next);
    }
  }

  bool discard(size_t offset, size_t bytes) const {
    return fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                     static_cast<off_t>(offset), static_cast<off_t>(bytes)) == 0;
  }

  /// In private memory, without touching the pages that were never written.
  void* copy() const {
    void* made = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (made == MAP_FAILED) return nullptr;
    for (off_t at = 0, end = 0; (at = lseek(descriptor, end, SEEK_DATA)) >= 0;) {
      end = lseek(descriptor, at, SEEK_HOLE);
      if (end <= at) break;
      std::memcpy(static_cast<char*>(made) + at, start + at, end - at);
    }
    return made;
  }

  std::map<size_t, size_t> blocks;  ///< Offsets and sizes.
  std::map<size_t, size_t> holes;
  /// After a fork: the file gets no new block, and its pages are left alone.
  bool frozen = false;
  void* copy_for_fork = nullptr;
};

/// A fork concerns the whole process, so there is one of these.
class Heap {
 public:
  /// Never destroyed, because a host's threads may use it at exit.
  static Heap& get() {
    static Heap* const heap = new Heap;
    return *heap;
  }

  void* allocate(size_t bytes, size_t alignment, SharedUse use) {
    const bool constant = use == SharedUse::constant;
    const std::lock_guard lock(mutex_);
    size_t total = 0;
    for (const auto& [end, file] : files_) {
      total += file->size;
      if (file->constant != constant || file->frozen) continue;
      void* block = file->take(bytes, alignment);
      if (block == nullptr) continue;
      const size_t offset = static_cast<char*>(block) - file->start;
      if (use == SharedUse::zeros && (bytes < kLargeBlock || !file->discard(offset, bytes)))
        std::memset(block, 0, bytes);
      return block;
    }
    // Growing by a share keeps the descriptors few.
    std::shared_ptr<File> file = new_file(std::max({bytes, kSmallestFile, total / 4}), constant);
    if (!file) file = new_file(bytes, constant);
    if (!file) return nullptr;
    void* block = file->take(bytes, alignment);
    files_[file->start + file->size] = file;
    return block;
  }

  void free(void* block) {
    const std::lock_guard lock(mutex_);
    const auto found = files_.upper_bound(static_cast<char*>(block));
    File& file = *found->second;
    file.give_back(static_cast<char*>(block) - file.start);
    if (file.blocks.empty()) files_.erase(found);
  }

  SharedPlace find(const char* address) {
    const std::lock_guard lock(mutex_);
    const auto found = files_.upper_bound(address);
    if (found == files_.end() || address < found->second->start || found->second->descriptor < 0)
      return {};
    return {found->second, static_cast<size_t>(address - found->second->start)};
  }

 private:
  Heap() {
    pthread_atfork([] { get().before_fork(); }, [] { get().after_fork(false); },
                   [] { get().after_fork(true); });
  }

  std::shared_ptr<File> new_file(size_t bytes, bool constant) {
    auto file = std::make_shared<File>();
    file->id = ++last_id_;
    file->constant = constant;
    // The spare end is for a kernel that reads a little past its tensor.
    file->size = round_up(bytes + kLargeBlock, kHugePage);
    file->holes[0] = file->size - kLargeBlock;
    // Past this limit, ftruncate would raise a signal.
    rlimit limit{};
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || file->size > limit.rlim_cur) return nullptr;
    const int descriptor = file->descriptor =
        above_standard_streams(memfd_create("backplane", MFD_CLOEXEC | MFD_ALLOW_SEALING));
    if (descriptor < 0 || ftruncate(descriptor, static_cast<off_t>(file->size)) != 0 ||
        fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0) {
      return nullptr;
    }
    file->start = map_shared_file(descriptor, file->size, true);
    return file->start == nullptr ? nullptr : file;
  }

  /// The parent goes on writing, so the copies cannot wait until after the fork.
  void before_fork() {
    mutex_.lock();
    for (const auto& [end, file] : files_) {
      if (file->constant) file->frozen = true;
      if (!file->frozen) file->copy_for_fork = file->copy();
    }
  }

  void after_fork(bool in_child) {
    for (const auto& [end, file] : files_) {
      if (file->frozen) continue;
      void* copy = std::exchange(file->copy_for_fork, nullptr);
      const size_t size = file->size;
      if (!in_child) {
        if (copy != nullptr) munmap(copy, size);
        continue;
      }
      if (copy == nullptr ||
          mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, file->start) == MAP_FAILED) {
        // At least the parent is safe from this process.
        mprotect(file->start, size, PROT_READ);
      }
      close(std::exchange(file->descriptor, -1));
      file->frozen = true;
    }
    mutex_.unlock();
  }

  std::mutex mutex_;
  std::map<const char*, std::shared_ptr<File>> files_;  ///< By their ends.
  uint64_t last_id_ = 0;
};

/// The system does not count these files against its memory, so it would refuse no size.
bool could_fit(size_t bytes) {
  struct sysinfo machine{};
  return sysinfo(&machine) != 0 || bytes / machine.mem_unit <= machine.totalram + machine.totalswap;
}

/// Few systems give shared memory huge pages unasked. A range needs one page to be collapsed.
void use_huge_pages(char* block, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kHugePage) block[at] = 0;
  madvise(block, bytes, kCollapse);
}

}  // namespace

void* allocate_shared(size_t bytes, SharedUse use) noexcept {
  const bool huge = bytes >= kHugePage && use != SharedUse::zeros;
  if (bytes > kMostZeros || (huge && !could_fit(bytes))) return nullptr;
  const size_t alignment = huge ? kHugePage : bytes >= kLargeBlock ? kLargeBlock : kAlignment;
  try {
    const size_t size = round_up(std::max<size_t>(bytes, 1), alignment);
    void* block = Heap::get().allocate(size, alignment, use);
    if (block != nullptr && huge)
      use_huge_pages(static_cast<char*>(block), bytes / kHugePage * kHugePage);
    return block;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

void free_shared(void* block) noexcept { Heap::get().free(block); }

std::shared_ptr<void> shared_block(size_t bytes, SharedUse use) {
  void* block = allocate_shared(bytes, use);
  if (block == nullptr)
    fail(BP_OUT_OF_MEMORY, "the host cannot allocate ", byte_size(bytes), " of shared memory");
  return {block, free_shared};
}

SharedPlace find_shared(const void* address) {
  return Heap::get().find(static_cast<const char*>(address));
}

char* map_shared_file(int descriptor, size_t size, bool writable) noexcept {
  void* room = mmap(nullptr, size + kHugePage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (room == MAP_FAILED) return nullptr;
  const size_t skipped = -reinterpret_cast<uintptr_t>(room) % kHugePage;
  char* start = static_cast<char*>(room) + skipped;
  if (skipped > 0) munmap(room, skipped);
  munmap(start + size, kHugePage - skipped);
  const int access = writable ? PROT_READ | PROT_WRITE : PROT_READ;
  if (mmap(start, size, access, MAP_SHARED | MAP_FIXED, descriptor, 0) != MAP_FAILED) return start;
  munmap(start, size);
  return nullptr;
}

int above_standard_streams(int descriptor) noexcept {
  if (descriptor < 0 || descriptor > STDERR_FILENO) return descriptor;
  const int copy = fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  close(descriptor);
  return copy;
}

}  // namespace bp
