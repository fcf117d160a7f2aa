#include "exec/block_copy.hpp"

#include "base/error.hpp"
#include "base/shared_memory.hpp"
#include "io/file.hpp"

namespace bp {
namespace {

/// State that its device has no room for waits on the host, until a run has made some.
BufferPtr allocate(Device* space, size_t bytes, Streams& streams) {
  try {
    return streams.allocate(space, bytes);
  } catch (const DeviceFull&) {
    return streams.allocate(nullptr, bytes);
  }
}

BufferPtr zeros(Device* space, size_t bytes, Streams& streams) {
  std::shared_ptr<void> pages =
      streams.shares() ? shared_block(bytes, SharedUse::zeros) : reserve_pages(bytes);
  BufferPtr host = wrap_host(pages.get(), bytes, pages);
  if (space == nullptr && !streams.caps_host()) return host;
  BufferPtr buffer = allocate(space, bytes, streams);
  streams.copy(buffer->address(), host->address(), bytes);
  streams.retire(host);
  return buffer;
}

}  // namespace

Shape strides_of(std::span<const int64_t> shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

Tensor copy_block(const Slot& from, const Block& block, Shape shape, Streams& streams) {
  const Tensor& source = from.tensor;
  const Shape from_strides = from.strides.empty() ? strides_of(source.shape) : from.strides;
  const Shape to_strides = strides_of(shape);
  // The axes from `outer` on are one run of elements on both sides.
  size_t outer = shape.size();
  int64_t run = 1;
  while (outer > (block.picks.empty() ? 0 : block.axis + 1) && from_strides[outer - 1] == run &&
         to_strides[outer - 1] == run) {
    run *= block.extents[--outer];
  }
  const size_t width = bits(source.dtype);
  if (width < 8 && outer > 0) fail(BP_UNSUPPORTED, "a tensor of ", source.dtype, " cannot be cut");

  Device* space = source.buffer->device().get();
  const size_t bytes = byte_count(source.dtype, shape);
  BufferPtr buffer =
      shape == block.extents ? allocate(space, bytes, streams) : zeros(space, bytes, streams);
  const size_t runs = run == 0 ? 0 : element_count(block.extents) / run;
  for (size_t i = 0; i < runs; ++i) {
    Address to = buffer->address();
    Address at = source.buffer->address();
    for (size_t axis = outer, rest = i; axis-- > 0; rest /= block.extents[axis]) {
      const size_t index = rest % block.extents[axis];
      const bool picked = !block.picks.empty() && axis == block.axis;
      to.offset += index * to_strides[axis] * width / 8;
      at.offset += (picked ? block.picks[index] : index) * from_strides[axis] * width / 8;
    }
    streams.copy(to, at, ((run * width) + 7) / 8);
  }
  streams.retire(source.buffer, source.buffer->size());
  streams.retire(buffer, 0);
  return {source.dtype, std::move(shape), buffer, buffer->device()};
}

void make_dense(Slot& slot, Streams& streams) {
  if (slot.strides.empty()) return;
  slot.tensor.buffer = copy_block(slot, {slot.tensor.shape}, slot.tensor.shape, streams).buffer;
  slot.strides.clear();
}

}  // namespace bp
