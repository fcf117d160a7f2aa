#include "ops/byte_product.hpp"

namespace bp_cuda {

ByteProduct::ByteProduct(bp::Call& /*call*/, const ByteProductShape& shape) : shape_(shape) {}

// NOLINTNEXTLINE(readability-non-const-parameter): the kernel writes the sums.
void ByteProduct::run(bp::Call& call, const int8_t* a, const int8_t* b, int32_t* sums) const {
  const auto tiles = [](int64_t lines) { return (lines + kByteTile - 1) / kByteTile; };
  stream_of(call).launch<Kernel::multiply_bytes>({shape_, a, b, sums},
                                                 shape_.batch * tiles(shape_.m) * tiles(shape_.n));
}

}  // namespace bp_cuda
