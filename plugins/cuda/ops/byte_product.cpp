#include "ops/byte_product.hpp"

namespace bp_cuda {

ByteProduct::ByteProduct(bp::Call& call, const ByteProductShape& shape) : shape_(shape) {
  // A longer sum could overflow, and nothing says that the library's would wrap around as ours do.
  constexpr int64_t deepest = INT32_MAX / (128 * 128);
  if (shape.batch * shape.m * shape.n * shape.depth == 0 || shape.depth > deepest) return;
  Blas* blas = gpu_of(call).blas_if_present();
  if (blas == nullptr) return;
  BlasProduct product(*blas, {.type = BP_I8,
                              .m = shape.m,
                              .n = shape.n,
                              .k = shape.depth,
                              .batch = shape.batch,
                              .a_stride = shape.m * shape.depth,
                              .b_stride = shape.n * shape.depth,
                              .transpose_b = true});
  const std::optional<size_t> bytes = product.workspace_bytes();
  if (!bytes) return;
  library_.emplace(std::move(product));
  workspace_bytes_ = *bytes;
  workspace_ = call.reserve_scratch(workspace_bytes_);
}

void ByteProduct::run(bp::Call& call, const int8_t* a, const int8_t* b, int32_t* sums) const {
  if (library_) {
    void* workspace = workspace_bytes_ == 0 ? nullptr : call.scratch(workspace_);
    if (library_->run(stream_of(call),
                      {a, b, nullptr, nullptr, sums, workspace, workspace_bytes_})) {
      return;
    }
  }
  const auto tiles = [](int64_t lines) { return (lines + kByteTile - 1) / kByteTile; };
  stream_of(call).launch<Kernel::multiply_bytes>({shape_, a, b, sums},
                                                 shape_.batch * tiles(shape_.m) * tiles(shape_.n));
}

}  // namespace bp_cuda
