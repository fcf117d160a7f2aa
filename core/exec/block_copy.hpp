// Copying a block of a tensor into a new one, in any memory space.
#pragma once

#include "exec/slot.hpp"
#include "exec/streams.hpp"

namespace bp {

/// The part of a tensor that starts at its first element.
struct Block {
  Shape extents;
  /// If not empty, index i along `axis` is the source's index picks[i].
  std::span<const int64_t> picks = {};
  size_t axis = 0;
};

/// Row-major, in elements.
Shape strides_of(std::span<const int64_t> shape);

/// Queues a copy of the block into a dense tensor of `shape`, in the space of `from` if that
/// has room, or else the host's. The rest of it is zeros, which in host memory take up none until
/// they are written.
Tensor copy_block(const Slot& from, const Block& block, Shape shape, Streams& streams);

/// Gives a slot with spare room a dense buffer, for a kernel that cannot take strides.
void make_dense(Slot& slot, Streams& streams);

}  // namespace bp
