#include "base/arena.hpp"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

namespace bp {
namespace {

size_t padded(const ArenaBlock& block) {
  return std::max<size_t>((block.bytes + kArenaAlignment - 1) / kArenaAlignment, 1) *
         kArenaAlignment;
}

/// Best fit, joining neighbours as they come free.
class FreeList {
 public:
  size_t take(size_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit != by_size_.end()) {
      const auto [size, offset] = *fit;
      remove(offset, size);
      if (size > bytes) add(offset + bytes, size - bytes);
      return offset;
    }
    size_t offset = end_;
    if (!by_offset_.empty() && by_offset_.rbegin()->first + by_offset_.rbegin()->second == end_) {
      offset = by_offset_.rbegin()->first;
      remove(offset, end_ - offset);
    }
    end_ = offset + bytes;
    return offset;
  }

  void give(size_t offset, size_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      remove(after->first, after->second);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      const auto [start, size] = *--before;
      if (start + size == offset) {
        remove(start, size);
        offset = start;
        bytes += size;
      }
    }
    add(offset, bytes);
  }

  size_t end() const { return end_; }

 private:
  void add(size_t offset, size_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void remove(size_t offset, size_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::map<size_t, size_t> by_offset_;
  std::set<std::pair<size_t, size_t>> by_size_;
  size_t end_ = 0;
};

}  // namespace

size_t lay_out(std::span<ArenaBlock* const> blocks) {
  std::vector<ArenaBlock*> starts(blocks.begin(), blocks.end());
  std::vector<ArenaBlock*> ends = starts;
  std::ranges::stable_sort(starts, {}, &ArenaBlock::first);
  std::ranges::stable_sort(ends, {}, &ArenaBlock::last);
  FreeList free;
  auto ended = ends.begin();
  for (ArenaBlock* block : starts) {
    for (; (*ended)->last < block->first; ++ended) free.give((*ended)->offset, padded(**ended));
    block->offset = free.take(padded(*block));
  }
  return free.end();
}

}  // namespace bp
