// A matrix product with any epilogue, which linear layers, attention and convolution all use.
#pragma once

#include <optional>

#include "device/gpu.hpp"
#include "ops/fusion.hpp"

namespace bp_cuda {

/// Whether the caller has allowed TF32.
bool allows_tf32(const bp::Call& call);

/// Queues y = activation(y + bias + residual) over `rows` rows, unless that changes nothing.
void finish_rows(Stream& stream, Sink y, int64_t rows, int64_t columns, const void* bias,
                 const void* residual, Activation activation);

/// Leaves to cuBLASLt as much of the epilogue as it takes, and does the rest with a kernel.
class Product {
 public:
  /// In `specialize`. Reserves its workspace.
  Product(bp::Call& call, const ProductShape& shape);

  /// Supplies the workspace itself.
  void run(bp::Call& call, ProductOperands operands) const;

 private:
  ProductShape shape_;
  Activation leftover_ = Activation::none;  // What the fused product does not do.
  std::optional<BlasProduct> fused_, plain_;
  size_t workspace_ = 0, workspace_bytes_ = 0;
};

/// A MatMul or Gemm with the nodes that follow it.
struct Linear {
  Fusion fusion;
  /// Gemm's C when it is not a plain bias, or -1.
  int32_t addend = -1;
};

/// The product at `head`, with its bias if it has one. No nodes if `head` is not a product.
Linear match_linear(const Matcher& matcher, int32_t head);

}  // namespace bp_cuda
