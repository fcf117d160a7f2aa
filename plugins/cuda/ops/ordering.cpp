#include "ops/ordering.hpp"

#include <algorithm>

namespace bp_cuda {

Sorter::Sorter(bp::Call& call, int64_t lines, int64_t length)
    : count_(lines * length),
      length_(length),
      buffers_{call.reserve_scratch(count_ * sizeof(Entry)),
               call.reserve_scratch(count_ * sizeof(Entry))} {}

const Entry* Sorter::sort(bp::Call& call, int64_t keep) const {
  // Runs of one entry cost a comparison each, and longer ones a search.
  constexpr int64_t first_ways = 64;
  constexpr int64_t later_ways = 8;
  Entry* from = entries(call);
  auto* to = call.scratch<Entry>(buffers_[1]);
  for (int64_t width = 1; width < length_; std::swap(from, to)) {
    const int64_t ways = width == 1 ? first_ways : later_ways;
    stream_of(call).for_each<Kernel::merge_runs>({from, to, count_, length_, width, ways, keep},
                                                 count_);
    width *= ways;
  }
  return from;
}

const Entry* Sorter::sort(bp::Call& call, bp::Value x, int64_t inner, bool descending,
                          int64_t keep) const {
  stream_of(call).for_each<Kernel::make_keys>(
      {source(x), entries(call), count_, length_, inner, descending}, count_);
  return sort(call, keep);
}

Selector::Selector(bp::Call& call, int64_t flags)
    : flags_(flags),
      chunks_((flags + kSelectChunk - 1) / kSelectChunk),
      counts_(call.reserve_scratch((chunks_ + 1) * sizeof(int64_t))) {}

int64_t Selector::count(bp::Call& call, Source flags) const {
  if (flags_ == 0) return 0;
  Stream& stream = stream_of(call);
  auto* counts = call.scratch<int64_t>(counts_);
  stream.for_each<Kernel::select_flags>({flags, counts, nullptr, flags_, 0, 0, {}}, chunks_ + 1);
  LineParams sums{};
  sums.in = {counts, BP_I64};
  sums.out = {counts, BP_I64};
  sums.length = chunks_ + 1;
  sums.inner = 1;
  sums.exclusive = true;
  stream.launch<Kernel::scan_integers>(sums, 1, threads_for(sums.length / 8));
  int64_t found = 0;
  gpu_of(call).copy(&stream, {sizeof(bp_address), nullptr, &found, 0},
                    {sizeof(bp_address), call.raw_call().device, counts + chunks_, 0},
                    sizeof found);
  Event(stream).wait();
  return found;
}

void Selector::list(bp::Call& call, Source flags, const Shape& shape, int64_t found,
                    int64_t* to) const {
  if (found == 0 || shape.empty()) return;
  require_rank(shape.size(), kMaxRank);
  SelectParams params{flags, call.scratch<int64_t>(counts_), to, flags_,
                      found, static_cast<int>(shape.size()), {}};
  std::ranges::copy(shape, params.extent);
  stream_of(call).for_each<Kernel::select_flags>(params, chunks_ + 1);
}

}  // namespace bp_cuda
