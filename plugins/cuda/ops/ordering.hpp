// Sorting and selecting on the device, for the ops that are built on them. Both are made in
// `specialize`, where they reserve their scratch memory.
#pragma once

#include "ops/layout.hpp"

namespace bp_cuda {

/// Sorts `lines` lines of `length` entries.
class Sorter {
 public:
  Sorter(bp::Call& call, int64_t lines, int64_t length);

  /// Where to put the entries before `sort`.
  Entry* entries(const bp::Call& call) const { return call.scratch<Entry>(buffers_[0]); }
  /// Queues the sort, and gives where the result will be. Only the first `keep` of a line are
  /// valid.
  const Entry* sort(bp::Call& call, int64_t keep) const;
  /// The same for the lines of a tensor, whose elements are `inner` apart.
  const Entry* sort(bp::Call& call, bp::Value x, int64_t inner, bool descending,
                    int64_t keep) const;

 private:
  int64_t count_, length_;
  size_t buffers_[2];
};

/// Lists which of some flags are not zero.
class Selector {
 public:
  Selector(bp::Call& call, int64_t flags);

  /// Waits for the stream, since an output's shape will depend on the answer.
  int64_t count(bp::Call& call, Source flags) const;
  /// After `count`: queues the writing of [rank, found] coordinates in a tensor of this shape.
  void list(bp::Call& call, Source flags, const Shape& shape, int64_t found, int64_t* to) const;

 private:
  int64_t flags_, chunks_;
  size_t counts_;
};

}  // namespace bp_cuda
