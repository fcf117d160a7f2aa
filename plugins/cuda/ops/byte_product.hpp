// The product of two matrices of signed bytes, which every integer op comes down to.
#pragma once

#include <optional>

#include "device/gpu.hpp"
#include "kernels/integer_params.hpp"

namespace bp_cuda {

/// On tensor cores through cuBLASLt. Without it, or where it has no algorithm, by our own kernel.
class ByteProduct {
 public:
  /// In `specialize`.
  ByteProduct(bp::Call& call, const ByteProductShape& shape);

  /// Each pointer is aligned to 256 bytes.
  void run(bp::Call& call, const int8_t* a, const int8_t* b, int32_t* sums) const;

 private:
  ByteProductShape shape_;
  std::optional<BlasProduct> library_;
  size_t workspace_ = 0, workspace_bytes_ = 0;
};

}  // namespace bp_cuda
