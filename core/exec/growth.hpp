// Carried state that grows along one axis, in a buffer with spare room.
#pragma once

#include "exec/slot.hpp"
#include "exec/streams.hpp"

namespace bp {

/// The buffer for the longer tensor of `shape` that follows `past`, and its strides: the same
/// buffer while there is room, and then one with twice the length. Null unless the shapes differ in
/// at most one axis.
BufferPtr grow(const Slot& past, std::span<const int64_t> shape, Device* space, Shape& strides,
               Streams& streams);

/// Gives a slot with spare room a dense buffer, for a kernel that cannot take strides.
void make_dense(Slot& slot, Streams& streams);

}  // namespace bp
