// The host's own operator new, which the library and its plugins then use too.
#include <atomic>
#include <cstdlib>
#include <new>

#include "host.hpp"

namespace {

thread_local size_t countdown = 0;
std::atomic<int64_t> live = 0;
std::atomic<int64_t> made = 0;

}  // namespace

void host::allocator::fail_at(size_t number) { countdown = number; }
bool host::allocator::disarm() { return std::exchange(countdown, 0) > 0; }
int64_t host::allocator::live_blocks() { return live; }
int64_t host::allocator::calls() { return made; }

// The sanitizers replace these themselves. The other forms of new and delete call them.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(size_t size, std::align_val_t alignment) {
  void* block = nullptr;
  const bool failing = countdown == 1;
  if (countdown > 0) --countdown;
  if (failing ||
      posix_memalign(&block, std::max(static_cast<size_t>(alignment), sizeof block), size) != 0) {
    throw std::bad_alloc();
  }
  ++live;
  ++made;
  return block;
}

void* operator new(size_t size) {
  return operator new(size, std::align_val_t{alignof(max_align_t)});
}

void operator delete(void* block) noexcept {
  if (block != nullptr) --live;
  std::free(block);
}

void operator delete(void* block, size_t /*size*/) noexcept { operator delete(block); }
void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
  operator delete(block);
}
#endif
