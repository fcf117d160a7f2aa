#include "exec/growth.hpp"

#include <algorithm>

namespace bp {
namespace {

constexpr int64_t kLeastRoom = 64;

/// How long an axis could be with the slot's buffer and strides.
int64_t room(const Slot& slot, size_t axis) {
  if (slot.strides.empty()) return 0;
  const auto elements =
      static_cast<int64_t>(slot.tensor.buffer->size() * 8 / bits(slot.tensor.dtype));
  return (axis == 0 ? elements : slot.strides[axis - 1]) / std::max<int64_t>(slot.strides[axis], 1);
}

}  // namespace

BufferPtr grow(const Slot& past, std::span<const int64_t> shape, Device* space, Shape& strides,
               Streams& streams) {
  const Shape& old = past.tensor.shape;
  if (old.size() != shape.size() || bits(past.tensor.dtype) < 8) return nullptr;
  const auto axis = static_cast<size_t>(std::ranges::mismatch(old, shape).in1 - old.begin());
  if (axis == old.size()) return nullptr;
  if (old[axis] > shape[axis] ||
      !std::equal(old.begin() + axis + 1, old.end(), shape.begin() + axis + 1))
    return nullptr;
  if (room(past, axis) >= shape[axis] && past.tensor.buffer->device().get() == space) {
    strides = past.strides;
    return past.tensor.buffer;
  }
  Shape capacity(shape.begin(), shape.end());
  capacity[axis] = std::max(2 * shape[axis], kLeastRoom);
  BufferPtr buffer = streams.allocate(space, byte_count(past.tensor.dtype, capacity));
  strides.assign(shape.size(), 1);
  for (size_t i = shape.size() - 1; i > 0; --i) strides[i - 1] = strides[i] * capacity[i];
  return buffer;
}

void make_dense(Slot& slot, Streams& streams) {
  if (slot.strides.empty()) return;
  const Shape& shape = slot.tensor.shape;
  const size_t width = bits(slot.tensor.dtype) / 8;
  // Everything from the axis with the spare room inwards is one dense row.
  size_t outer = shape.size() - 1;
  while (outer > 0 && slot.strides[outer - 1] == slot.strides[outer] * shape[outer]) --outer;
  const size_t row = element_count(std::span(shape).subspan(outer)) * width;
  const size_t pitch = outer == 0 ? 0 : static_cast<size_t>(slot.strides[outer - 1]) * width;
  BufferPtr dense = streams.allocate(slot.tensor.buffer->device().get(), slot.tensor.bytes());
  streams.finish();
  Address to = dense->address();
  Address from = slot.tensor.buffer->address();
  for (size_t i = 0; i < element_count(std::span(shape).first(outer)); ++i) {
    copy_now(to, from, row);
    to.offset += row;
    from.offset += pitch;
  }
  slot.tensor.buffer = std::move(dense);
  slot.strides.clear();
}

}  // namespace bp
