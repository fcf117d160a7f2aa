#include "isolate/staging.hpp"

#include <cstring>

namespace bp::isolate {
namespace {

/// Smaller blocks cost no page faults without a pool, and would crowd the others out of it.
constexpr size_t kWorthPooling = size_t{64} << 10U;

}  // namespace

bool Staging::conflicts(const Range& range) const {
  const auto next = open_.upper_bound(range.start);
  if (next == open_.end() || next->second.range.start >= range.start + range.size) return false;
  const Range& copied = next->second.range;
  const bool inside = copied.start <= range.start && range.start + range.size <= next->first;
  return !inside || (range.written && !copied.written);
}

SharedPlace Staging::place(const Range& range) {
  auto found = open_.upper_bound(range.start);
  if (found == open_.end() || found->second.range.start > range.start) {
    std::shared_ptr<void> block;
    if (range.size >= kWorthPooling && host_.pooled_shared) block = host_.pooled_shared(range.size);
    // After a fork, the pool may hold blocks that are no longer shared.
    if (!block || !find_shared(block.get()).file) block = shared_block(range.size, SharedUse::work);
    if (range.read) std::memcpy(block.get(), range.start, range.size);
    found = open_.try_emplace(range.start + range.size, Copy{range, std::move(block)}).first;
  }
  const Copy& copy = found->second;
  return find_shared(static_cast<char*>(copy.block.get()) + (range.start - copy.range.start));
}

uint64_t Staging::seal() {
  const std::lock_guard lock(mutex_);
  sealed_.emplace_back().swap(open_);
  return delivered_ + sealed_.size();
}

void Staging::copy_back(const Copies& copies) {
  for (const auto& [end, copy] : copies) {
    if (copy.range.written) std::memcpy(copy.range.start, copy.block.get(), copy.range.size);
  }
}

void Staging::deliver(uint64_t stretch, bool succeeded) noexcept {
  const std::lock_guard lock(mutex_);
  for (; delivered_ < stretch && !sealed_.empty(); ++delivered_) {
    if (succeeded) copy_back(sealed_.front());
    sealed_.pop_front();
  }
}

void Staging::deliver_all(bool succeeded) noexcept {
  deliver(UINT64_MAX, succeeded);
  if (succeeded) copy_back(open_);
  open_.clear();
}

}  // namespace bp::isolate
