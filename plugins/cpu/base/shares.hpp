// A parallel loop that stays balanced when cores differ in speed: hybrid processors, and virtual
// machines whose cores are shared.
#pragma once

#include <algorithm>
#include <atomic>

#include "base/machine.hpp"

namespace backplane::cpu {

/// Some items of a loop, and the end of the share that they come from.
struct Piece {
  size_t begin;
  size_t end;
  size_t limit;
};

struct NoStart {
  void operator()(size_t /*begin*/, size_t /*worker*/) const {}
};

/// Covers [0, count) with calls of `body(piece, worker)`. Each thread walks through an equal share
/// of at least `grain` items, and then helps with what is left of the others. `cut(begin, limit)`
/// gives the end of the piece that starts at `begin`. Before a share's first piece, its thread
/// calls `start(begin, worker)`. The loop may throw between pieces.
template <class Cut, class Body, class Start = NoStart>
void parallel_pieces(const Machine& machine, size_t count, size_t grain, const Cut& cut,
                     const Body& body, const Start& start = {}) {
  constexpr size_t kMostShares = 256;
  struct alignas(kCacheLine) Share {
    size_t next;
    size_t limit;
  };
  const auto drain = [&](Share& share, size_t worker) {
    const std::atomic_ref<size_t> next(share.next);
    for (size_t begin = next.load(std::memory_order_relaxed); begin < share.limit;) {
      const Piece piece{begin, cut(begin, share.limit), share.limit};
      if (!next.compare_exchange_weak(begin, piece.end, std::memory_order_relaxed)) continue;
      machine.poll();
      body(piece, worker);
      begin = piece.end;
    }
  };
  const size_t parts = std::min(machine.num_ranges(count, grain), kMostShares);
  Share shares[kMostShares];
  for (size_t i = 0; i < parts; ++i) shares[i] = {count * i / parts, count * (i + 1) / parts};
  const auto work = [&, count, parts](size_t own, size_t worker) {
    start(count * own / parts, worker);
    for (size_t i = 0; i < parts; ++i) drain(shares[(own + i) % parts], worker);
  };
  parts == 1 ? work(0, 0) : machine.host().parallel_for(parts, work);
}

}  // namespace backplane::cpu
