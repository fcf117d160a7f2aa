// MatMul and Gemm, with the bias, residual and activation that follow them.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/product.hpp"

namespace bp_cuda {
namespace {

Linear match(const Matcher& matcher, int32_t head) {
  Linear linear = match_linear(matcher, head);
  if (linear.fusion.nodes.empty()) return linear;
  if (linear.addend < 0) linear.fusion.take_residual(matcher);
  linear.fusion.take_activation(matcher);
  return linear;
}

/// The matrices of a node's operands. cuBLASLt takes a row of `batches` in one call.
struct Matrices {
  ProductShape shape;
  bp::Walk batches;
};

Matrices matrices_of(const bp::Node& node) {
  Shape a = shape_of(node.input(0));
  Shape b = shape_of(node.input(1));
  ProductShape shape;
  shape.transpose_a = node.get_int("transA") != 0 && a.size() > 1;
  shape.transpose_b = node.get_int("transB") != 0;
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  shape.m = a[a.size() - (shape.transpose_a ? 1 : 2)];
  shape.k = a[a.size() - (shape.transpose_a ? 2 : 1)];
  shape.n = b[b.size() - (shape.transpose_b ? 2 : 1)];

  const size_t rank = std::max(a.size(), b.size());
  a.insert(a.begin(), rank - a.size(), 1);
  b.insert(b.begin(), rank - b.size(), 1);
  Shape batch(rank - 2);
  for (size_t axis = 0; axis < batch.size(); ++axis) batch[axis] = a[axis] == 1 ? b[axis] : a[axis];
  const bp::Walk walk(batch, {broadcast_strides(a, rank), broadcast_strides(b, rank)});
  const auto& [size, strides] = walk.inner();
  // If one b serves them all, they are one taller matrix.
  (strides[1] == 0 && !shape.transpose_a ? shape.m : shape.batch) *= static_cast<int64_t>(size);
  shape.a_stride = shape.batch > 1 ? strides[0] : 0;
  shape.b_stride = strides[1];
  return {shape, walk};
}

class MatMul {
 public:
  struct Plan {
    bp::Walk batches;
    Product product;
  };

  static void check(bp::Call& call) { check_ranks(call); }

  explicit MatMul(bp::Call& call) : linear_(match(Matcher(call), 0)), tf32_(allows_tf32(call)) {
    if (linear_.fusion.nodes.size() != call.num_nodes()) {
      bp::refuse("the product cannot take the nodes that follow it");
    }
    gpu_of(call).blas();
  }

  Plan specialize(bp::Call& call) const {
    linear_.fusion.require_same_sizes(call);
    auto [shape, batches] = matrices_of(call);
    shape.type = type_of(call.input(0));
    shape.tf32 = tf32_;
    shape.alpha = call.get_float("alpha", 1);
    shape.beta = linear_.addend >= 0 ? call.get_float("beta") : 1;
    shape.bias = linear_.fusion.bias >= 0;
    shape.activation = linear_.fusion.activation;
    return {batches, Product(call, shape)};
  }

  void run(bp::Call& call, const Plan& plan) const {
    const bp::Value y = call.value(linear_.fusion.result);
    const int width = width_of(y);
    const void* c = call.value(linear_.fusion.residual).data();
    if (linear_.addend >= 0) {
      copy_broadcast(stream_of(call), call.input(2), shape_of(call.output(0)), y.data());
      c = y.data();
    }
    const int64_t step = static_cast<int64_t>(y.size() / plan.batches.rows());
    for (size_t i = 0; i < plan.batches.rows(); ++i) {
      ProductOperands operands;
      operands.a = advance(call.input(0).data(), plan.batches.locate(i)[0], width);
      operands.b = advance(call.input(1).data(), plan.batches.locate(i)[1], width);
      operands.c = c == nullptr ? nullptr : advance(c, i * step, width);
      operands.bias = call.value(linear_.fusion.bias).data();
      operands.y = advance(y.data(), i * step, width);
      plan.product.run(call, operands);
    }
  }

 private:
  Linear linear_;
  bool tf32_;
};

}  // namespace

void declare_matmul(bp::Plugin& plugin) {
  plugin.op<MatMul>("Gemm", kReals);
  plugin.op<MatMul>("MatMul", kReals);
}

void group_matmul(Matcher& matcher, int32_t node) {
  propose<MatMul>(matcher, match(matcher, node).fusion.nodes);
}

}  // namespace bp_cuda
