// MatMul and Gemm.
#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

/// Sets the output to `factor` times input 2. Without either it is zeros, even for NaN.
Work start_result(const bp::Call& call, float factor) {
  const Shape shape = narrow_shape(call.output(0));
  const Walk walk =
      make_walk(shape, {broadcast_strides(narrow_shape(call.input(2)), shape.size())});
  return [=](const Launch& run) {
    run.for_elements("fill", walk.count, {walk, factor, run.input(2), run.output(0)});
  };
}

Work matmul(bp::Call& call) {
  Shape a = narrow_shape(call.input(0));
  Shape b = narrow_shape(call.input(1));
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  const size_t rank = std::max(a.size(), b.size());
  Shape batches = narrow_shape(call.output(0));
  batches.resize(rank - 2);
  // CLBlast takes a row of this walk, and a loop the others.
  const bp::Walk matrices(batches, {broadcast_strides(a, rank), broadcast_strides(b, rank)});
  const size_t batch = matrices.inner().size;
  const bp::Walk::Offsets steps = matrices.inner().strides;

  Product each;
  each.rows = a[a.size() - 2];
  each.columns = b.back();
  each.depth = a.back();
  if (each.depth == 0) return start_result(call, 0);
  const size_t result_size = each.rows * each.columns;
  each.a = {{}, each.depth, static_cast<size_t>(steps[0])};
  each.b = {{}, each.columns, static_cast<size_t>(steps[1])};
  each.c = {{}, each.columns, result_size};
  // Matrices that share their right factor are one tall matrix.
  (steps[1] == 0 ? each.rows : each.batch) *= batch;

  return [=](const Launch& run) {
    Product product = each;
    for (size_t row = 0; row < matrices.rows(); ++row) {
      product.a.first = run.input(0) + matrices.locate(row)[0];
      product.b.first = run.input(1) + matrices.locate(row)[1];
      product.c.first = run.output(0) + (row * batch * result_size);
      run.multiply(product);
    }
  };
}

/// A may have any rank. `transA` swaps its last two axes, which makes the others a batch.
Work gemm(bp::Call& call) {
  const Shape a = narrow_shape(call.input(0));
  const Shape b = narrow_shape(call.input(1));
  const Shape y = narrow_shape(call.output(0));
  const bool turns_a = call.get_int("transA") != 0 && a.size() > 1;
  const bool turns_b = call.get_int("transB") != 0;
  const size_t batch_axes = turns_a ? a.size() - 2 : 0;
  Product form;
  form.batch = product(y, 0, batch_axes);
  form.rows = product(y, batch_axes, y.size() - 1);
  form.columns = y.back();
  form.depth = b[turns_b ? 1 : 0];
  form.a = {{}, static_cast<size_t>(a.back()), form.rows * form.depth, turns_a};
  form.b = {{}, static_cast<size_t>(b.back()), 0, turns_b};
  form.c = {{}, form.columns, form.rows * form.columns};
  form.alpha = call.get_float("alpha");
  form.beta = call.input(2) ? 1 : 0;
  Work start = start_result(call, call.get_float("beta"));
  if (form.depth == 0) return start;

  return [=](const Launch& run) {
    if (form.beta != 0) start(run);
    Product product = form;
    product.a.first = run.input(0);
    product.b.first = run.input(1);
    product.c.first = run.output(0);
    run.multiply(product);
  };
}

}  // namespace

void declare_products(bp::Plugin& plugin) {
  plugin.op<Planned<gemm>>("Gemm", kF32);
  plugin.op<Planned<matmul>>("MatMul", kF32);
}

}  // namespace bp_opencl
