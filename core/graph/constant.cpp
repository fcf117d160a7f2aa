#include "graph/constant.hpp"

#include <atomic>
#include <cstring>

namespace bp {
namespace {

template <class Fill>
ConstantPtr make(DType dtype, Shape shape, const Fill& fill) {
  const size_t size = byte_count(dtype, shape);
  const std::shared_ptr<void> block = allocate_aligned(size);
  if (size > 0) fill(block.get(), size);
  auto constant = std::make_shared<Constant>();
  constant->dtype = dtype;
  constant->shape = std::move(shape);
  constant->load = [block, size] { return Bytes{block.get(), size, block}; };
  return constant;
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

}  // namespace bp
