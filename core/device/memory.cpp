#include "device/memory.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <new>

#include "abi/plugin.hpp"
#include "abi/plugin_call.hpp"
#include "base/memory_options.hpp"
#include "base/shared_memory.hpp"

namespace bp {
namespace {

constexpr size_t kAlignment = 256;
constexpr size_t kHugePage = size_t{2} << 20U;
constexpr size_t kMaxBytes = size_t{1} << 56U;
constexpr size_t kMaxIdleBlocks = 64;
constexpr size_t kLargeBlock = size_t{1} << 20U;
/// A device may keep an eighth of its memory idle, if that is more.
constexpr uint64_t kMaxIdleBytes = uint64_t{64} << 20U;

size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

size_t aligned_size(size_t bytes) {
  if (bytes > kMaxBytes) fail(BP_OUT_OF_MEMORY, "no memory can hold ", byte_size(bytes));
  return round_up(std::max<size_t>(bytes, 1), kAlignment);
}

/// Adds at most a sixteenth, so that a block also serves requests that grow slowly.
size_t size_class(size_t bytes) {
  return round_up(bytes, std::max(std::bit_floor(bytes) / 16, kAlignment));
}

/// Large blocks bypass the application's allocator: they go back to the system when freed, and
/// start on a huge page, which saves most of their page faults and TLB misses.
void* new_host_block(size_t bytes) {
  if (bytes < kHugePage) return operator new(bytes, std::align_val_t{kAlignment}, std::nothrow);
  const size_t length = round_up(bytes, kHugePage);
  void* mapped =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  const size_t skipped = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* start = static_cast<char*>(mapped) + skipped;
  if (skipped > 0) munmap(mapped, skipped);
  munmap(start + length, kHugePage - skipped);
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  return start;
}

void delete_host_block(void* block, size_t bytes) {
  if (bytes < kHugePage) return operator delete(block, std::align_val_t{kAlignment});
  munmap(block, round_up(bytes, kHugePage));
}

[[noreturn]] void host_is_full(size_t bytes) {
  fail(BP_OUT_OF_MEMORY, "the host cannot allocate ", byte_size(bytes));
}

}  // namespace

Memory::Memory(Kind kind, Device* device)
    : kind_(kind), device_(device), idle_limit_(kMaxIdleBytes) {
  if (kind == Kind::device) {
    idle_limit_ = std::max(idle_limit_, device->target().info.memory_total / 8);
  }
  idle_.reserve(kMaxIdleBlocks);  // So that giving a block back cannot fail.
}

Memory::~Memory() { trim(); }

std::shared_ptr<Memory> Memory::owner() {
  if (kind_ == Kind::host) return shared_from_this();
  return {device_->shared_from_this(), this};
}

BufferPtr Memory::take(size_t bytes, bool exact, bool shared) {
  const size_t needed = aligned_size(bytes);
  if (kind_ != Kind::host) device_->handle();
  std::shared_ptr<Memory> self = owner();
  DevicePtr space = kind_ == Kind::device ? device_->shared_from_this() : nullptr;
  if (unsupported_) return allocate_host(bytes);
  auto buffer = std::make_shared<Buffer>(std::move(space), nullptr, 0, bytes, nullptr);
  std::optional<Block> block = take_idle(needed, exact ? needed : needed + (needed / 2), shared);
  if (!block) block = take_new(needed, exact ? needed : size_class(needed), shared);
  if (!block) return allocate_host(bytes);
  buffer->data_ = block->data;
  buffer->capacity_ = block->capacity;
  buffer->shared_ = shared;
  buffer->pool_ = std::move(self);
  return buffer;
}

BufferPtr Memory::charge(size_t bytes) {
  if (!admit(bytes)) {
    trim();
    if (!admit(bytes)) fail_at_limit(bytes);
  }
  const std::shared_ptr<void> counted(nullptr,
                                      [self = owner(), bytes](void*) { self->dismiss(bytes); });
  {
    const std::lock_guard lock(mutex_);
    count_use(0);
  }
  DevicePtr space = kind_ == Kind::device ? device_->shared_from_this() : nullptr;
  return std::make_shared<Buffer>(std::move(space), nullptr, 0, bytes, counted);
}

bool Memory::admit(size_t bytes) {
  const std::lock_guard lock(mutex_);
  if (limit_ && usage_.in_use + usage_.idle + bytes > *limit_) return false;
  usage_.in_use += bytes;
  return true;
}

void Memory::dismiss(size_t bytes) noexcept {
  const std::lock_guard lock(mutex_);
  usage_.in_use -= bytes;
}

void Memory::fail_at_limit(size_t bytes) const {
  fail(BP_OUT_OF_MEMORY, kind_ == Kind::host ? kHostDevice : device_->name(), " cannot allocate ",
       byte_size(bytes), ": ", kMemoryLimit, " allows it ", byte_size(limit_.value_or(0)), ", and ",
       byte_size(usage().in_use), " are in use");
}

std::optional<Memory::Block> Memory::take_idle(size_t bytes, size_t most, bool shared) {
  const std::lock_guard lock(mutex_);
  auto best = idle_.end();
  for (auto block = idle_.begin(); block != idle_.end(); ++block) {
    if (block->capacity < bytes || block->capacity > most || block->shared != shared) continue;
    // Of equals, the latest is the likeliest to be in a cache.
    if (best == idle_.end() || block->capacity <= best->capacity) best = block;
  }
  if (best == idle_.end()) return std::nullopt;
  const Block block = *best;
  idle_.erase(best);
  usage_.idle -= block.capacity;
  count_use(block.capacity);
  return block;
}

/// Nothing if there is no pinned memory to be had: plain memory is only slower.
std::optional<Memory::Block> Memory::take_new(size_t bytes, size_t wanted, bool shared) {
  Block block{nullptr, wanted, shared};
  bool admitted = false;
  const auto attempt = [&] {
    admitted = admit(block.capacity);
    const bp_status status = admitted ? acquire(block) : BP_OUT_OF_MEMORY;
    if (admitted && status != BP_OK) dismiss(block.capacity);
    return status;
  };
  bp_status status = attempt();
  if (status == BP_OUT_OF_MEMORY) {
    trim();
    block.capacity = bytes;
    status = attempt();
  }
  if (!admitted) fail_at_limit(bytes);
  if (status != BP_OK && kind_ == Kind::host) host_is_full(bytes);
  if (status != BP_OK && kind_ == Kind::pinned) {
    unsupported_ = status == BP_UNSUPPORTED;
    take_plugin_message();
    return std::nullopt;
  }
  if (status != BP_OK) check_status(status, device_->name(), " cannot allocate ", byte_size(bytes));
  const std::lock_guard lock(mutex_);
  count_use(0);
  return block;
}

void Memory::count_use(size_t bytes) {
  usage_.in_use += bytes;
  usage_.peak = std::max(usage_.peak, usage_.in_use);
}

bp_status Memory::acquire(Block& block) {
  if (kind_ == Kind::host) {
    block.data = block.shared ? bp::allocate_shared(block.capacity, SharedUse::work)
                              : new_host_block(block.capacity);
    return block.data == nullptr ? BP_OUT_OF_MEMORY : BP_OK;
  }
  const bp_memory& table = device_->plugin().memory();
  const auto lock = device_->serialize();
  const auto alloc = kind_ == Kind::pinned ? table.alloc_pinned : table.alloc;
  return alloc(device_->handle(), block.capacity, &block.data);
}

void Memory::release(Block block) noexcept {
  if (block.shared) return free_shared(block.data);
  if (kind_ == Kind::host) return delete_host_block(block.data, block.capacity);
  if (device_->lost_to_fork()) return;
  const bp_memory& table = device_->plugin().memory();
  const auto lock = device_->serialize();
  (kind_ == Kind::pinned ? table.free_pinned : table.free)(device_->handle(), block.data);
}

void Memory::give_back(Block block) noexcept {
  std::unique_lock lock(mutex_);
  usage_.in_use -= block.capacity;
  const uint64_t limit = std::min(idle_limit_, 2 * usage_.peak);
  if (block.capacity > limit) {
    lock.unlock();
    return release(block);
  }
  shrink_idle(lock, kMaxIdleBlocks - 1, limit - block.capacity);
  block.idle_since = age_;
  idle_.push_back(block);
  usage_.idle += block.capacity;
}

void Memory::shrink_idle(std::unique_lock<LeafMutex>& lock, size_t blocks,
                         uint64_t bytes) noexcept {
  while (idle_.size() > blocks || usage_.idle > bytes) {
    const Block oldest = idle_.front();
    idle_.erase(idle_.begin());
    usage_.idle -= oldest.capacity;
    lock.unlock();
    release(oldest);
    lock.lock();
  }
}

void Memory::trim() noexcept {
  std::unique_lock lock(mutex_);
  shrink_idle(lock, 0, 0);
}

void Memory::age() noexcept {
  std::unique_lock lock(mutex_);
  const uint64_t now = age_++;
  for (;;) {
    const auto stale = std::ranges::find_if(idle_, [now](const Block& block) {
      return block.capacity >= kLargeBlock && block.idle_since < now;
    });
    if (stale == idle_.end()) return;
    const Block block = *stale;
    idle_.erase(stale);
    usage_.idle -= block.capacity;
    lock.unlock();
    release(block);
    lock.lock();
  }
}

Memory::Usage Memory::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

std::optional<uint64_t> Memory::available() {
  const std::optional<uint64_t> bytes = plugin_available();
  if (!limit_) return bytes;
  return std::min(bytes.value_or(UINT64_MAX), *limit_ - usage().in_use);
}

std::optional<uint64_t> Memory::plugin_available() {
  if (kind_ != Kind::device || device_->plugin().memory().available == nullptr) return std::nullopt;
  void* handle = device_->handle();
  uint64_t bytes = 0;
  const auto lock = device_->serialize();
  const bp_status status = device_->plugin().memory().available(handle, &bytes);
  if (status == BP_UNSUPPORTED) {
    take_plugin_message();
    return std::nullopt;
  }
  check_status(status, device_->name(), " cannot tell its free memory");
  return bytes + usage().idle;
}

BufferPtr allocate_staging(const DevicePtr& device, size_t bytes) {
  const std::shared_ptr<Memory> pinned = device ? device->pinned_memory() : nullptr;
  return pinned ? pinned->allocate(bytes) : allocate_host(bytes);
}

BufferPtr allocate_host(size_t bytes) {
  const size_t capacity = aligned_size(bytes);
  void* block = new_host_block(capacity);
  if (block == nullptr) host_is_full(bytes);
  return wrap_host(block, bytes, std::shared_ptr<void>(block, [capacity](void* data) {
                     delete_host_block(data, capacity);
                   }));
}

}  // namespace bp
