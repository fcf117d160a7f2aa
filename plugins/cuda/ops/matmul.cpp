// MatMul and Gemm, with the bias, residual and activation that follow them.
#include <algorithm>

#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/product.hpp"

namespace bp_cuda {
namespace {

Linear match(const Flow& flow, int32_t head) {
  Linear linear = match_linear(flow, head);
  if (linear.chain.nodes.empty()) return linear;
  if (linear.addend < 0) flow.take_residual(linear.chain);
  flow.take_activation(linear.chain);
  return linear;
}

/// The matrices of a node's operands. cuBLASLt takes the last axis of `batches` in one call.
struct Matrices {
  ProductShape shape;
  Walk batches;
};

Matrices matrices_of(const bp::Node& node) {
  Dims a = shape_of(node.input(0));
  Dims b = shape_of(node.input(1));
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
  Dims batch(rank - 2);
  for (size_t axis = 0; axis < batch.size(); ++axis) batch[axis] = a[axis] == 1 ? b[axis] : a[axis];
  Walk walk = make_walk(batch, {broadcast_strides(a, rank), broadcast_strides(b, rank)});
  if (walk.rank > 0 && walk.count > 0) {
    const int last = --walk.rank;
    walk.count /= walk.extent[last];
    if (walk.stride[1][last] == 0 && !shape.transpose_a) {
      shape.m *= walk.extent[last];  // One b serves them all, so they are one taller matrix.
    } else {
      shape.batch = walk.extent[last];
      shape.a_stride = walk.stride[0][last];
      shape.b_stride = walk.stride[1][last];
    }
  }
  return {shape, walk};
}

int64_t offset_in(const Walk& walk, int operand, int64_t position) {
  int64_t offset = 0;
  for (int axis = walk.rank - 1; axis >= 0; --axis) {
    offset += position % walk.extent[axis] * walk.stride[operand][axis];
    position /= walk.extent[axis];
  }
  return offset;
}

class MatMul {
 public:
  struct Plan {
    Walk batches;
    Product product;
  };

  static void check(bp::Call& call) { check_ranks(call); }

  explicit MatMul(bp::Call& call) : linear_(match(Flow(call), 0)), tf32_(allows_tf32(call)) {
    if (linear_.chain.nodes.size() != call.num_nodes()) {
      bp::refuse("the product cannot take the nodes that follow it");
    }
    gpu_of(call).blas();
  }

  Plan specialize(bp::Call& call) const {
    Flow::require_same_sizes(call, linear_.chain);
    auto [shape, batches] = matrices_of(call);
    shape.type = type_of(call.input(0));
    shape.tf32 = tf32_;
    shape.alpha = call.get_float("alpha", 1);
    shape.beta = linear_.addend >= 0 ? call.get_float("beta") : 1;
    shape.bias = linear_.chain.bias >= 0;
    shape.activation = linear_.chain.activation;
    return {batches, Product(call, shape)};
  }

  void run(bp::Call& call, const Plan& plan) const {
    const bp::Value y = call.value(linear_.chain.result);
    const int width = width_of(y);
    const void* c = call.value(linear_.chain.residual).data();
    if (linear_.addend >= 0) {
      copy_broadcast(stream_of(call), call.input(2), shape_of(call.output(0)), y.data());
      c = y.data();
    }
    const int64_t step = static_cast<int64_t>(y.size()) / plan.batches.count;
    for (int64_t i = 0; i < plan.batches.count; ++i) {
      ProductOperands operands;
      operands.a = advance(call.input(0).data(), offset_in(plan.batches, 0, i), width);
      operands.b = advance(call.input(1).data(), offset_in(plan.batches, 1, i), width);
      operands.c = c == nullptr ? nullptr : advance(c, i * step, width);
      operands.bias = call.value(linear_.chain.bias).data();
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

void group_matmul(Flow& flow, int32_t node) { flow.propose<MatMul>(match(flow, node).chain.nodes); }

}  // namespace bp_cuda
