#include "base/arena.hpp"

#include <catch2/catch_test_macros.hpp>
#include <random>
#include <vector>

namespace {

size_t lay_out(std::vector<bp::ArenaBlock>& blocks) {
  std::vector<bp::ArenaBlock*> pointers;
  for (bp::ArenaBlock& block : blocks) pointers.push_back(&block);
  return bp::lay_out(pointers);
}

}  // namespace

TEST_CASE("a chain needs room for two values") {
  std::vector<bp::ArenaBlock> blocks;
  for (int32_t step = 0; step < 100; ++step) blocks.push_back({1024, step, step + 1});
  CHECK(lay_out(blocks) == 2048);
}

TEST_CASE("blocks in use at one time never overlap") {
  std::mt19937 random(1);
  std::vector<bp::ArenaBlock> blocks;
  for (int i = 0; i < 300; ++i) {
    const auto first = static_cast<int32_t>(random() % 100);
    blocks.push_back({random() % 5000, first, first + static_cast<int32_t>(random() % 10)});
  }
  const size_t total = lay_out(blocks);
  size_t faults = 0;
  for (const bp::ArenaBlock& a : blocks) {
    faults += a.offset + a.bytes > total || a.offset % bp::kArenaAlignment != 0 ? 1 : 0;
    for (const bp::ArenaBlock& b : blocks) {
      const bool together = &a != &b && a.first <= b.last && b.first <= a.last;
      faults += together && a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes ? 1 : 0;
    }
  }
  CHECK(faults == 0);
}
