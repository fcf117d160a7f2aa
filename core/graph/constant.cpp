#include "graph/constant.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

namespace bp {
namespace {

template <class Fill>
ConstantPtr make(DType dtype, Shape shape, const Fill& fill) {
  const size_t size = byte_count(dtype, shape);
  const std::shared_ptr<void> block = allocate_aligned(size);
  if (size > 0) fill(block.get(), size);
  return stored_constant(dtype, std::move(shape),
                         [block, size] { return Bytes{block.get(), size, block}; });
}

Bytes with_plain_bools(Bytes bytes) {
  const std::span stored(static_cast<const uint8_t*>(bytes.data), bytes.size);
  if (std::ranges::all_of(stored, [](uint8_t byte) { return byte <= 1; })) return bytes;
  const std::shared_ptr<void> block = allocate_aligned(bytes.size);
  std::ranges::transform(stored, static_cast<bool*>(block.get()),
                         [](uint8_t byte) { return byte != 0; });
  return {block.get(), bytes.size, block};
}

}  // namespace

uint64_t new_constant_id() {
  static std::atomic<uint64_t> last;
  return ++last;
}

ConstantPtr constant_from_bytes(DType dtype, Shape shape, const void* bytes) {
  return make(dtype, std::move(shape),
              [&](void* to, size_t size) { std::memcpy(to, bytes, size); });
}

ConstantPtr constant_from_ints(DType dtype, Shape shape, std::span<const int64_t> elements) {
  return make(dtype, std::move(shape), [&](void* to, size_t) {
    for (size_t i = 0; i < elements.size(); ++i) store_int(dtype, to, i, elements[i]);
  });
}

ConstantPtr constant_from_reals(DType dtype, Shape shape, std::span<const double> elements) {
  return make(dtype, std::move(shape), [&](void* to, size_t) {
    for (size_t i = 0; i < elements.size(); ++i) store_real(dtype, to, i, elements[i]);
  });
}

ConstantPtr stored_constant(DType dtype, Shape shape, std::function<Bytes()> load) {
  if (dtype == DType::boolean) load = [raw = std::move(load)] { return with_plain_bools(raw()); };
  return std::make_shared<Constant>(
      Constant{dtype, std::move(shape), new_constant_id(), std::move(load)});
}

}  // namespace bp
