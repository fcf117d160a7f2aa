// The product of two matrices of signed bytes, which every integer op comes down to.
#pragma once

#include "device/gpu.hpp"
#include "kernels/integer_params.hpp"

namespace bp_cuda {

class ByteProduct {
 public:
  /// In `specialize`.
  ByteProduct(bp::Call& call, const ByteProductShape& shape);

  /// Each pointer is aligned to 256 bytes.
  void run(bp::Call& call, const int8_t* a, const int8_t* b, int32_t* sums) const;

 private:
  ByteProductShape shape_;
};

}  // namespace bp_cuda
