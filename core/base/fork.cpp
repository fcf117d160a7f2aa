#include "base/fork.hpp"

#include <pthread.h>

#include <atomic>
#include <new>

namespace bp {
namespace {

// A fork concerns the whole process, so this list is the library's one piece of global state.
constinit std::mutex list_mutex;
constinit ForkEntry* first_entry = nullptr;
constinit std::atomic<uint32_t> depth = 0;

}  // namespace

uint32_t fork_depth() noexcept { return depth.load(std::memory_order_relaxed); }

ForkEntry::ForkEntry(std::mutex* held, std::recursive_mutex* renewed)
    : held_(held), renewed_(renewed) {
  [[maybe_unused]] static const int installed =
      pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
  const std::lock_guard lock(list_mutex);
  next_ = first_entry;
  if (next_ != nullptr) next_->previous_ = this;
  first_entry = this;
}

ForkEntry::~ForkEntry() {
  const std::lock_guard lock(list_mutex);
  (previous_ == nullptr ? first_entry : previous_->next_) = next_;
  if (next_ != nullptr) next_->previous_ = previous_;
}

void ForkEntry::before_fork() {
  list_mutex.lock();
  for (const ForkEntry* entry = first_entry; entry != nullptr; entry = entry->next_) {
    if (entry->held_ != nullptr) entry->held_->lock();
  }
}

void ForkEntry::after_fork_in_parent() {
  for (const ForkEntry* entry = first_entry; entry != nullptr; entry = entry->next_) {
    if (entry->held_ != nullptr) entry->held_->unlock();
  }
  list_mutex.unlock();
}

void ForkEntry::after_fork_in_child() {
  ++depth;
  for (const ForkEntry* entry = first_entry; entry != nullptr; entry = entry->next_) {
    if (entry->renewed_ != nullptr) new (entry->renewed_) std::recursive_mutex;
  }
  after_fork_in_parent();
}

}  // namespace bp
