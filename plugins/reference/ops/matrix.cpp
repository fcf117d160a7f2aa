// MatMul, Gemm and their quantised forms.
#include <algorithm>
#include <cfloat>
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/conversion.hpp"
#include "reference/product.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

/// Widens `count` elements of a view into `spare`, for Products::left.
template <class T>
const T* widened(Value value, const View& view, Index first, Index count, std::vector<T>& spare) {
  spare.resize(count);
  load(value, view, first, count, spare.data());
  return spare.data();
}

/// The sizes of a MatMul. A vector is a row on the left, and a column on the right.
struct MatMulShape {
  MatMulShape(Value a, Value b, Value y)
      : m(a.rank() > 1 ? a.dim(-2) : 1),
        n(b.rank() > 1 ? b.dim(-1) : 1),
        k(a.dim(-1)),
        batch(dims(y, 0, std::max(a.rank(), b.rank()) - 2)),
        left(View(dims(a, 0, a.rank() - 2)).broadcast(batch)),
        right(View(dims(b, 0, b.rank() - 2)).broadcast(batch)) {}

  /// The products of `a` and `b`, stored in `y`.
  template <class T>
  Products<T> products(Value a, Value b, Value y) const {
    return {product(batch),
            m,
            n,
            k,
            [this, a, flat = View(a).merged()](Index i, Index first, Index rows,
                                               std::vector<T>& spare) {
              return widened(a, flat, (left.at(i) * m + first) * k, rows * k, spare);
            },
            [this, b](const Panel& panel, T* columns) {
              const Index first = right.at(panel.batch) * k * n + panel.first;
              for (Index p = 0; p < k; ++p) {
                load(b, first + p * n, panel.width, columns + p * panel.width);
              }
            },
            [this, y](const Panel& panel, Index row, T* sums) {
              store(y, (panel.batch * m + row) * n + panel.first, panel.width, sums);
            }};
  }

  Index m;
  Index n;
  Index k;
  Shape batch;
  View left;  ///< From a product to its matrix.
  View right;
};

template <class T>
void matmul(const Task& task) {
  const MatMulShape shape(task.input(0), task.input(1), task.output(0));
  shape.products<T>(task.input(0), task.input(1), task.output(0)).run(task);
}

/// A scale or zero point for each row of each product.
Reals for_each_row(const MatMulShape& shape, Value value) {
  Shape rows = shape.batch;
  rows.push_back(shape.m);
  if (value && value.rank() > 1) rows.push_back(1);
  return broadcast_reals(value, rows);
}

Reals for_each_column(const MatMulShape& shape, Value value) {
  Shape columns = shape.batch;
  columns.push_back(1);
  columns.push_back(shape.n);
  return broadcast_reals(value, columns);
}

/// Sums (a - a_zero)(b - b_zero), which doubles hold exactly, and stores what `finish` leaves.
void quantized_matmul(const Task& task, Value b, Value a_zero, Value b_zero,
                      const std::function<void(const Panel&, Index, double*)>& finish) {
  const MatMulShape shape(task.input(0), b, task.output(0));
  const Reals row_zeros = for_each_row(shape, a_zero);
  const Reals column_zeros = for_each_column(shape, b_zero);
  const Products<double> plain = shape.products<double>(task.input(0), b, task.output(0));
  Products<double> products = plain;
  products.left = [&](Index batch, Index first, Index rows, Reals& spare) {
    plain.left(batch, first, rows, spare);
    for (Index row = 0; row < rows; ++row) {
      const double zero = row_zeros[batch * shape.m + first + row];
      for (Index p = 0; p < shape.k; ++p) spare[row * shape.k + p] -= zero;
    }
    return spare.data();
  };
  products.right = [&](const Panel& panel, double* columns) {
    plain.right(panel, columns);
    const double* zeros = &column_zeros[panel.batch * shape.n + panel.first];
    for (Index p = 0; p < shape.k; ++p) {
      for (Index j = 0; j < panel.width; ++j) columns[p * panel.width + j] -= zeros[j];
    }
  };
  products.result = [&](const Panel& panel, Index row, double* sums) {
    if (finish) finish(panel, row, sums);
    plain.result(panel, row, sums);
  };
  products.run(task);
}

void matmul_integer(const Task& task) {
  quantized_matmul(task, task.input(1), task.input(2), task.input(3), nullptr);
}

void qlinear_matmul(const Task& task) {
  const Value y = task.output(0);
  const MatMulShape shape(task.input(0), task.input(3), y);
  const Reals a_scales = for_each_row(shape, task.input(1));
  const Reals b_scales = for_each_column(shape, task.input(4));
  const Reals y_scales = for_each_row(shape, task.input(6));
  const Reals y_zeros = for_each_row(shape, task.input(7));
  const Quantizer quantize(y.dtype());
  const bool to_integer = is_integer(y.dtype());
  const auto finish = [&](const Panel& panel, Index row, double* sums) {
    const Index i = panel.batch * shape.m + row;
    for (Index j = 0; j < panel.width; ++j) {
      const double b_scale = b_scales[panel.batch * shape.n + panel.first + j];
      const double scaled = sums[j] * a_scales[i] * b_scale / y_scales[i];
      sums[j] = to_integer ? quantize(scaled, y_zeros[i])
                           : std::clamp(scaled + y_zeros[i], lowest(y.dtype()), highest(y.dtype()));
    }
  };
  quantized_matmul(task, task.input(3), task.input(2), task.input(5), finish);
}

/// Reads a panel of the [k, n] matrix that starts at `first`, or of the transpose of an [n, k] one.
template <class T>
void load_panel(Value b, Index first, bool transposed, Index k, Index n, const Panel& panel,
                T* to) {
  for (Index p = 0; p < k; ++p) {
    const Index start = transposed ? panel.first * k + p : p * n + panel.first;
    load(b, first + start, panel.width, to + p * panel.width, transposed ? k : 1);
  }
}

template <class T>
void gemm_as(const Task& task) {
  const Value y = task.output(0);
  const Value c = task.input(2);
  const Index rank = task.input(0).rank();
  Shape order = listed_axes({}, rank, rank);
  if (task.flag("transA") && rank > 1) std::swap(order[rank - 2], order[rank - 1]);
  const View a_view = View(task.input(0)).permuted(order);
  const View c_view = View(c ? c : y).broadcast(shape_of(y));
  const Index n = y.dim(-1);
  const Index k = a_view.shape.back();
  const auto alpha = static_cast<T>(task.get_float("alpha"));
  const auto beta = static_cast<T>(task.get_float("beta"));
  Products<T>{1,
              count(y) / n,
              n,
              k,
              [&](Index, Index first, Index rows, std::vector<T>& spare) {
                return widened(task.input(0), a_view, first * k, rows * k, spare);
              },
              [&](const Panel& panel, T* columns) {
                load_panel(task.input(1), 0, task.flag("transB"), k, n, panel, columns);
              },
              [&](const Panel& panel, Index row, T* sums) {
                std::vector<T> added(panel.width);
                const Index first = row * n + panel.first;
                if (c && beta != 0) load(c, c_view, first, panel.width, added.data());
                for (Index j = 0; j < panel.width; ++j) {
                  sums[j] = plus(times(alpha, sums[j]), times(beta, added[j]));
                }
                store(y, first, panel.width, sums);
              }}
      .run(task);
}

void gemm(const Task& task) {
  const auto whole = [&](const char* name) {
    return static_cast<float>(static_cast<int32_t>(to_int(task.get_float(name)))) ==
           task.get_float(name);
  };
  const bool exact = is_integer(task.input(0).dtype()) && whole("alpha") && whole("beta");
  exact ? gemm_as<int64_t>(task) : gemm_as<double>(task);
}

/// One product for each token and each of its groups.
void grouped_matmul(const Task& task) {
  const Value y = task.output(0);
  const Index n = y.dim(2);
  const Index k = task.input(0).dim(1);
  const View x = View(task.input(0)).merged();
  const Ints groups = ints(task.input(2));
  const Reals bias = reals(task.input(3));
  for (const Index group : groups) check_range("group", group, 0, task.input(1).dim(0) - 1);
  Products<double>{std::ssize(groups),
                   1,
                   n,
                   k,
                   [&](Index i, Index, Index, Reals& spare) {
                     return widened(task.input(0), x, i / y.dim(1) * k, k, spare);
                   },
                   [&](const Panel& panel, double* columns) {
                     load_panel(task.input(1), groups[panel.batch] * k * n, task.flag("transB"), k,
                                n, panel, columns);
                   },
                   [&](const Panel& panel, Index /*row*/, double* sums) {
                     for (Index j = 0; !bias.empty() && j < panel.width; ++j) {
                       sums[j] += bias[groups[panel.batch] * n + panel.first + j];
                     }
                     store(y, panel.batch * n + panel.first, panel.width, sums);
                   }}
      .run(task);
}

/// The [k, n] weights of MatMulNBits. Each column is packed in blocks with their own scales.
class PackedColumns {
 public:
  PackedColumns(const Task& task, Index k, Index n)
      : task_(task),
        bits_(task.get_int("bits", 4)),
        blocks_(count(task.input(2)) / n),
        block_of_(ints(task.input(4))) {
    const Index block_size = task.get_int("block_size");
    if (!task.input(4)) {
      for (Index p = 0; p < k; ++p) block_of_.push_back(p / block_size);
    }
    block_of_.resize(k);
    for (const Index block : block_of_) check_range("block", block, 0, blocks_ - 1);
    column_bytes_ = count(task.input(1)) / n;
  }

  void fill(const Panel& panel, double* columns) const {
    Reals scales(blocks_);
    for (Index j = 0; j < panel.width; ++j) {
      const Index column = panel.first + j;
      const uint8_t* codes = task_.input(1).data<uint8_t>() + column * column_bytes_;
      const Reals zeros = zero_points(column);
      load(task_.input(2), column * blocks_, blocks_, scales.data());
      for (Index p = 0; p < std::ssize(block_of_); ++p) {
        columns[p * panel.width + j] =
            (code(codes, p) - zeros[block_of_[p]]) * scales[block_of_[p]];
      }
    }
  }

 private:
  double code(const uint8_t* bytes, Index i) const {
    return (bytes[i * bits_ / 8] >> (i * bits_ % 8)) & ((1U << bits_) - 1);
  }

  /// Packed like the weights if they are u8, with each column starting a byte.
  Reals zero_points(Index column) const {
    const Value given = task_.input(3);
    Reals zeros(blocks_, 1U << (bits_ - 1));
    if (given && given.dtype() == DType::u8) {
      const uint8_t* codes = given.data<uint8_t>() + column * ((blocks_ * bits_ + 7) / 8);
      for (Index block = 0; block < blocks_; ++block) zeros[block] = code(codes, block);
    } else if (given) {
      load(given, column * blocks_, blocks_, zeros.data());
    }
    return zeros;
  }

  const Task& task_;
  Index bits_;
  Index blocks_;
  Ints block_of_;
  Index column_bytes_;
};

void matmul_nbits(const Task& task) {
  const Value y = task.output(0);
  const Index n = y.dim(-1);
  const Index k = task.input(0).dim(-1);
  const View a = View(task.input(0)).merged();
  const Reals bias = reals_or(task.input(5), n, 0);
  const PackedColumns weights(task, k, n);
  Products<double>{1,
                   count(y) / n,
                   n,
                   k,
                   [&](Index, Index first, Index rows, Reals& spare) {
                     return widened(task.input(0), a, first * k, rows * k, spare);
                   },
                   [&](const Panel& panel, double* columns) { weights.fill(panel, columns); },
                   [&](const Panel& panel, Index row, double* sums) {
                     for (Index j = 0; j < panel.width; ++j) sums[j] += bias[panel.first + j];
                     store(y, row * n + panel.first, panel.width, sums);
                   }}
      .run(task);
}

/// Makes a row its codes less their zero point, and returns their scale. In f32, as the op says.
float quantize_row(Reals& row) {
  float low = 0;
  float high = 0;
  for (const double x : row) {
    if (!std::isfinite(x)) return NAN;
    low = std::min(low, static_cast<float>(x));
    high = std::max(high, static_cast<float>(x));
  }
  const float scale = std::max(high / UINT8_MAX - low / UINT8_MAX, FLT_MIN);
  const float zero = std::nearbyint(-low / scale);
  for (double& x : row) {
    x = std::clamp(std::nearbyint(static_cast<float>(x) / scale), -zero, UINT8_MAX - zero);
  }
  return scale;
}

void row_quantized_matmul(const Task& task) {
  const Value a = task.input(0);
  const Index k = a.dim(-1);
  const Reals scales = reals(task.input(2));
  const Index n = std::ssize(scales);
  const bool transposed = task.flag("transB");
  task.for_ranges(extent(a, 0, a.rank() - 1), k * n, [&](Index begin, Index end) {
    Reals row(k);
    Reals column(k);
    Reals result(n);
    for (Index i = begin; i < end; ++i) {
      load(a, i * k, k, row.data());
      const double scale = quantize_row(row);
      for (Index j = 0; j < n; ++j) {
        load(task.input(1), transposed ? j * k : j, k, column.data(), transposed ? 1 : n);
        result[j] = dot(row.data(), column.data(), k) * scale * scales[j];
      }
      store(task.output(0), i * n, n, result.data());
    }
  });
}

}  // namespace

void add_matrix(Kernels& kernels) {
  kernels.add("GroupedMatMul", grouped_matmul);
  kernels.add("MatMulNBits", matmul_nbits);
  kernels.add("Gemm", gemm);
  kernels.add("MatMul", by_dtype<matmul<double>, matmul<int64_t>>);
  kernels.add("MatMulInteger", matmul_integer);
  kernels.add("QLinearMatMul", qlinear_matmul);
  kernels.add("RowQuantizedMatMul", row_quantized_matmul);
}

}  // namespace reference
