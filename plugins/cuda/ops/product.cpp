#include "ops/product.hpp"

#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// cuBLASLt's GELU is the tanh form, to an accuracy that is not documented; so f32 does without.
/// Nor is it documented that its ReLU keeps a NaN.
bool library_applies(Activation activation, bp_dtype type) {
  return activation == Activation::gelu_tanh && type != BP_F32;
}

}  // namespace

bool allows_tf32(const bp::Call& call) {
  for (size_t n = 0; n < call.num_nodes(); ++n) {
    if (call.node(n).allows_tf32()) return true;
  }
  return false;
}

void finish_rows(Stream& stream, Sink y, int64_t rows, int64_t columns, const void* bias,
                 const void* residual, Activation activation) {
  if (bias == nullptr && residual == nullptr && activation == Activation::none) return;
  EpilogueParams p{y,          {bias, y.type}, {residual, y.type}, rows * columns, columns,
                   activation, false};
  p.quads = columns % 4 == 0 && quad_aligned({{y.data, y.type}, p.bias, p.residual});
  stream.for_each<Kernel::epilogue>(p, p.quads ? p.count / 4 : p.count);
}

Product::Product(bp::Call& call, const ProductShape& shape) : shape_(shape) {
  if (shape.k == 0 || shape.m * shape.n * shape.batch == 0) return;
  Blas& blas = gpu_of(call).blas();
  ProductShape asked = shape;
  if (!library_applies(shape.activation, shape.type)) {
    leftover_ = std::exchange(asked.activation, Activation::none);
  }
  std::optional<size_t> bytes;
  if (asked.bias || asked.activation != Activation::none) {
    bytes = fused_.emplace(blas, asked).workspace_bytes();
  }
  asked.bias = false;
  asked.activation = Activation::none;
  plain_.emplace(blas, asked);
  if (!bytes) bytes = plain_->workspace_bytes();
  if (!bytes) bp::refuse("cuBLASLt has no algorithm for this product");
  workspace_bytes_ = *bytes;
  workspace_ = call.reserve_scratch(workspace_bytes_);
}

void Product::run(bp::Call& call, ProductOperands operands) const {
  Stream& stream = stream_of(call);
  const Sink y{operands.y, shape_.type};
  const int64_t rows = shape_.batch * shape_.m;
  if (!plain_) {
    // The product of no terms is zero, which leaves beta * c.
    const int64_t count = rows * shape_.n;
    MapParams scaled{make_walk({count}, {{1}}),
                     {{operands.c, y.type}},
                     y,
                     MapOp::scale,
                     shape_.beta,
                     0,
                     nullptr};
    if (operands.c != nullptr) {
      stream.for_each<Kernel::map_floats>(scaled, count);
    } else {
      stream.for_each<Kernel::fill>({y.data, count, 0, y.type == BP_F32 ? 4 : 2}, count);
    }
  } else {
    operands.workspace = workspace_bytes_ == 0 ? nullptr : call.scratch(workspace_);
    operands.workspace_bytes = workspace_bytes_;
    if (fused_ && fused_->run(stream, operands)) {
      return finish_rows(stream, y, rows, shape_.n, nullptr, nullptr, leftover_);
    }
    if (!plain_->run(stream, operands)) {
      throw bp::Error(BP_FAILED, "cuBLASLt has no algorithm for operands that are aligned so");
    }
  }
  finish_rows(stream, y, rows, shape_.n, operands.bias, nullptr, shape_.activation);
}

Linear match_linear(const Matcher& matcher, int32_t head) {
  if (!matcher.is(head, "MatMul") && !matcher.is(head, "Gemm")) return {};
  const bp::Node node = matcher.node(head);
  Linear linear{Fusion(matcher, head)};
  const bp::Value b = node.input(1);
  const int64_t columns = b.rank() < 2 ? -1 : b.dim(node.get_int("transB") != 0 ? -2 : -1);
  const bp::Value c = node.input(2);
  if (!c || node.get_float("beta") == 0) {
    linear.fusion.take_bias(matcher, columns);
  } else if (node.get_float("beta") == 1 && is_row(c, columns)) {
    linear.fusion.bias = c.index();
  } else {
    linear.addend = c.index();
  }
  return linear;
}

}  // namespace bp_cuda
