// MatMul and Gemm.
#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

/// Sets the output to `factor` times input 2. Without either it is zeros, even for NaN.
Work start_result(const bp::Call& call, float factor) {
  const Dims shape = shape_of(call.output(0));
  const Walk walk = make_walk(shape, {broadcast_strides(call.input(2), shape.size())});
  return [=](const Launch& run) {
    run.for_elements("fill", walk.count, {walk, factor, run.input(2), run.output(0)});
  };
}

/// The strides between the matrices of a tensor, as it broadcasts to `rank` batch axes.
Dims batch_strides(const Dims& shape, size_t rank) {
  return part(broadcast_strides(shape, rank + 2), 0, rank);
}

Work matmul(bp::Call& call) {
  Dims a = shape_of(call.input(0));
  Dims b = shape_of(call.input(1));
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) b.push_back(1);
  const size_t rank = std::max(a.size(), b.size()) - 2;
  const Walk matrices = make_walk(part(shape_of(call.output(0)), 0, rank),
                                  {batch_strides(a, rank), batch_strides(b, rank)});
  // CLBlast takes the last batch axis, and a loop the others.
  const int batch = matrices.extent[matrices.rank - 1];
  const int* steps = matrices.stride[matrices.rank - 1];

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
    for (int first = 0; first < matrices.count; first += batch) {
      const Offsets at = locate(&matrices, first);
      product.a.first = run.input(0) + at.of[0];
      product.b.first = run.input(1) + at.of[1];
      product.c.first = run.output(0) + (first * result_size);
      run.multiply(product);
    }
  };
}

/// A may have any rank. `transA` swaps its last two axes, which makes the others a batch.
Work gemm(bp::Call& call) {
  const Dims a = shape_of(call.input(0));
  const Dims b = shape_of(call.input(1));
  const Dims y = shape_of(call.output(0));
  const bool turns_a = call.get_int("transA") != 0 && a.size() > 1;
  const bool turns_b = call.get_int("transB") != 0;
  const size_t batch_axes = turns_a ? a.size() - 2 : 0;
  Product form;
  form.batch = product(part(y, 0, batch_axes));
  form.rows = product(part(y, batch_axes, y.size() - 1));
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
