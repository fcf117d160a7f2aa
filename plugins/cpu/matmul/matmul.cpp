// MatMul and Gemm of any operands. Those with constant weights run as linear layers instead.
#include <algorithm>

#include "base/copy.hpp"
#include "families.hpp"
#include "matmul/blocks.hpp"
#include "matmul/doubles.hpp"

namespace backplane::cpu {
namespace {

/// The matrices in the last two dimensions of a tensor, without their data.
Matrix matrix_of(bp::Value value, bool transposed, bool vector_is_row) {
  if (value.rank() >= 2) {
    const Matrix stored = Matrix::dense(nullptr, value.dtype(), value.dim(-2), value.dim(-1));
    return transposed ? stored.transposed() : stored;
  }
  return vector_is_row ? Matrix::dense(nullptr, value.dtype(), 1, value.size())
                       : Matrix::dense(nullptr, value.dtype(), value.size(), 1);
}

/// Where a value's matrix starts, in bytes, for a flat index into the batch that it broadcasts to.
size_t offset_of(bp::Value value, const std::vector<size_t>& batch, size_t index) {
  if (value.rank() <= 2) return 0;
  size_t offset = 0;
  size_t stride = value.dim(-2) * value.dim(-1) * bp::bits(value.dtype()) / 8;
  for (int back = 1; back <= value.rank() - 2; ++back) {
    const size_t extent = value.dim(-2 - back);
    const size_t whole = batch[batch.size() - back];
    if (extent != 1) offset += index % whole * stride;
    index /= whole;
    stride *= extent;
  }
  return offset;
}

/// The products that a node makes.
struct Batch {
  Matrix a;
  Matrix b;
  std::vector<size_t> batch;
  size_t count = 1;
};

Batch batch_of(const bp::Call& call) {
  const bp::Value a = call.input(0);
  const bp::Value b = call.input(1);
  Batch plan;
  plan.a = matrix_of(a, call.get_int("transA") != 0, true);
  plan.b = matrix_of(b, call.get_int("transB") != 0, false);
  for (int back = std::max(a.rank(), b.rank()); back > 2; --back) {
    const int64_t extent = a.dim(-back) < 0 || a.dim(-back) == 1 ? b.dim(-back) : a.dim(-back);
    plan.batch.push_back(extent < 0 ? 1 : extent);
    plan.count *= plan.batch.back();
  }
  if (b.rank() <= 2 && plan.a.column_stride == 1 && plan.a.row_stride == plan.a.columns) {
    plan.a.rows *= std::exchange(plan.count, 1);
  }
  return plan;
}

bool has_addend(const bp::Call& call) { return call.input(2) && call.get_float("beta") != 0; }

class MatMul {
 public:
  struct Plan : Batch {
    size_t rows_bytes = 0;  ///< Of one matrix of A.
    size_t rows = 0;        ///< In scratch memory: A, converted.
    size_t addend = 0;      ///< In scratch memory: beta * C, in the result's shape.
  };

  Plan specialize(bp::Call& call) const {
    Plan plan{batch_of(call)};
    if (plan.a.columns == 0) {
      plan.a = {&kZero, DType::f32, plan.a.rows, 1, 0, 1};
      plan.b = {&kZero, DType::f32, 1, plan.b.columns, 0, 0};
    }
    plan.rows_bytes = round_up(rows_bytes(plan.a, Arithmetic::f32), 64);
    plan.rows = call.reserve_scratch(plan.rows_bytes * std::min(plan.count, call.host().workers()));
    if (has_addend(call)) plan.addend = call.reserve_scratch(call.output(0).size() * sizeof(float));
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    if (has_addend(call)) spread_addend(call, plan);
    if (plan.count < machine.workers()) {
      for (size_t index = 0; index < plan.count; ++index) run_one(call, plan, index, 0, multiply);
      return;
    }
    const size_t work = plan.a.rows * plan.a.columns * plan.b.columns;
    machine.parallel_ranges(plan.count, grain_for(work / 16),
                            [&](size_t begin, size_t end, size_t worker) {
                              for (size_t index = begin; index < end; ++index)
                                run_one(call, plan, index, worker, multiply_here);
                            });
  }

 private:
  static constexpr float kZero = 0;

  static void spread_addend(const bp::Call& call, const Plan& plan) {
    const bp::Value c = call.input(2);
    const bp::Value y = call.output(0);
    const size_t rows = y.rank() < 2 ? 1 : y.dim(-2);
    const size_t columns = y.dim(-1);
    const size_t width = c.rank() < 1 ? 1 : c.dim(-1);
    const size_t row_stride = c.dim(-2) > 1 ? width : 0;
    auto* addend = call.scratch<float>(plan.addend);
    for (size_t index = 0; index < y.size() / (rows * columns); ++index) {
      const Matrix part{c.data<char>() + offset_of(c, plan.batch, index),
                        c.dtype(),
                        rows,
                        columns,
                        row_stride,
                        std::min<size_t>(width - 1, 1)};
      block_ops(machine_of(call)).gather(part, addend + (index * rows * columns), columns);
    }
    const float beta = call.get_float("beta");
    if (beta != 1) std::for_each(addend, addend + y.size(), [beta](float& x) { x *= beta; });
  }

  static void run_one(const bp::Call& call, const Plan& plan, size_t index, size_t worker,
                      decltype(multiply)* product) {
    const auto located = [&](Matrix matrix, bp::Value value) {
      if (matrix.data == nullptr)
        matrix.data = value.data<char>() + offset_of(value, plan.batch, index);
      return matrix;
    };
    const Machine& machine = machine_of(call);
    const Rows a = to_rows(machine, located(plan.a, call.input(0)), Arithmetic::f32,
                           call.scratch(plan.rows + (worker * plan.rows_bytes)));
    const Panels b = unpacked(located(plan.b, call.input(1)));
    const size_t at = index * a.count * b.columns;
    Epilogue epilogue;
    epilogue.dtype = call.output(0).dtype();
    epilogue.y = call.output(0).data<char>() + (at * bp::bits(epilogue.dtype) / 8);
    epilogue.stride = b.columns;
    epilogue.scale = call.get_float("alpha", 1);
    if (has_addend(call)) epilogue.residual = call.scratch<float>(plan.addend) + at;
    const Product only{&b, epilogue};
    product(machine, a, {&only, 1});
  }
};

struct DoubleMatMul {
  Batch specialize(bp::Call& call) const { return batch_of(call); }

  void run(bp::Call& call, const Batch& plan) const {
    constexpr size_t kBandColumns = 64;
    const Machine& machine = machine_of(call);
    const auto y = call.output<double>(0);
    start_from_addend(call);
    const size_t blocks = ceil_div(plan.a.rows, kDoubleBlockRows);
    const size_t bands = ceil_div(plan.b.columns, kBandColumns);
    const auto run_parts = [&](size_t part, size_t end, size_t) {
      for (; part < end; ++part) {
        const size_t index = part / bands / blocks;
        const size_t row = part / bands % blocks * kDoubleBlockRows;
        const size_t column = part % bands * kBandColumns;
        Matrix a = plan.a;
        Matrix b = plan.b;
        a.data = call.input(0).data<char>() + offset_of(call.input(0), plan.batch, index);
        b.data = call.input(1).data<char>() + offset_of(call.input(1), plan.batch, index);
        add_double_product(machine,
                           a.block(row, 0, std::min(kDoubleBlockRows, a.rows - row), a.columns),
                           b.block(0, column, b.rows, std::min(kBandColumns, b.columns - column)),
                           call.get_float("alpha", 1),
                           y.data() + (((index * a.rows) + row) * b.columns) + column, b.columns);
      }
    };
    const size_t work = std::min(plan.a.rows, kDoubleBlockRows) * plan.a.columns * kBandColumns;
    if (work != 0)
      machine.parallel_ranges(plan.count * blocks * bands, grain_for(work / 8), run_parts);
  }

  static void start_from_addend(const bp::Call& call) {
    const auto y = call.output<double>(0);
    if (!has_addend(call)) return std::fill(y.begin(), y.end(), 0.0);
    const Shape shape = shape_of(call.output(0));
    StridedCopy({shape, broadcast_strides(shape_of(call.input(2)), shape.size())}, sizeof(double))
        .run(machine_of(call), call.input(2).data(), y.data());
    for (const double beta = call.get_float("beta"); double& x : y) x *= beta;
  }
};

}  // namespace

void declare_matmul(bp::Plugin& plugin, const Machine& machine) {
  plugin.op<MatMul>("MatMul", machine.product_dtypes());
  plugin.op<MatMul>("Gemm", machine.product_dtypes());
  for (const char* op : {"Gemm", "MatMul"}) plugin.op<DoubleMatMul>(op, {DType::f64});
}

}  // namespace backplane::cpu
