#include "base/weights.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "base/machine.hpp"

namespace backplane::cpu {
namespace {

constexpr std::align_val_t kAlignment{kCacheLine};
constexpr size_t kLargeBuffer = size_t{64} << 10;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kReserve = size_t{64} << 20;

WeightBuffer allocate_on_heap(size_t bytes) {
  void* memory = std::memset(::operator new(bytes, kAlignment), 0, bytes);
  return {static_cast<std::byte*>(memory), [](std::byte* p) { ::operator delete(p, kAlignment); }};
}

}  // namespace

WeightCache::~WeightCache() { drop_reserve(); }

void WeightCache::drop_reserve() {
  if (next_ != end_) munmap(next_, end_ - next_);
  next_ = end_ = nullptr;
}

void WeightCache::reserve(size_t bytes) {
  drop_reserve();
  const size_t size = round_up(std::max(bytes, kReserve), kHugePage) + kHugePage;
  void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  madvise(mapped, size, MADV_HUGEPAGE);
  const auto address = reinterpret_cast<uintptr_t>(mapped);
  const size_t skipped = round_up(address, kHugePage) - address;
  if (skipped != 0) munmap(mapped, skipped);
  next_ = static_cast<std::byte*>(mapped) + skipped;
  end_ = static_cast<std::byte*>(mapped) + size;
}

WeightBuffer WeightCache::allocate(size_t bytes) {
  if (bytes < kLargeBuffer) return allocate_on_heap(bytes);
  // Whole pages, so that each buffer goes back to the system on its own.
  const size_t size = round_up(bytes, static_cast<size_t>(sysconf(_SC_PAGESIZE)));
  const std::scoped_lock lock(mutex_);
  if (static_cast<size_t>(end_ - next_) < size) reserve(size);
  next_ += size;
  return {next_ - size, [size](std::byte* p) { munmap(p, size); }};
}

WeightBuffer WeightCache::share(const std::string& key, size_t bytes,
                                const std::function<void(std::byte*)>& pack) {
  if (key.empty()) {
    // A run may ask for this, so it takes no lock that a forked child could find held.
    WeightBuffer buffer = allocate_on_heap(bytes);
    pack(buffer.get());
    return buffer;
  }
  return std::static_pointer_cast<std::byte>(find_or_make(key, [&] {
    WeightBuffer buffer = allocate(bytes);
    pack(buffer.get());
    return buffer;
  }));
}

std::shared_ptr<void> WeightCache::find_or_make(
    const std::string& key, const std::function<std::shared_ptr<void>()>& make) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = shared_.find(key);
    if (auto known = found == shared_.end() ? nullptr : found->second.lock()) return known;
  }
  std::shared_ptr<void> made = make();
  const std::scoped_lock lock(mutex_);
  if (shared_.size() >= sweep_at_) {
    std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = (2 * shared_.size()) + 1;
  }
  shared_[key] = made;
  return made;
}

}  // namespace backplane::cpu
