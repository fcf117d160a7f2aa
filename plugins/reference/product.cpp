#include "reference/product.hpp"

#include <algorithm>

namespace reference {
namespace {

constexpr Index kTile = 4;
constexpr Index kPanelWidth = 32;
constexpr Index kBandRows = 64;

/// A tile of the result, small enough for its sums to stay in registers.
template <Index Rows, Index Columns, class T>
void multiply_tile(const T* a, const T* b, T* c, Index n, Index k) {
  T sums[Rows][Columns] = {};
  for (Index p = 0; p < k; ++p) {
#pragma GCC unroll 4
    for (Index i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
      for (Index j = 0; j < Columns; ++j) {
        sums[i][j] = plus(sums[i][j], times(a[i * k + p], b[p * n + j]));
      }
    }
  }
#pragma GCC unroll 4
  for (Index i = 0; i < Rows; ++i) {
#pragma GCC unroll 4
    for (Index j = 0; j < Columns; ++j) c[i * n + j] = sums[i][j];
  }
}

template <Index Rows, class T>
void multiply_rows(const T* a, const T* b, T* c, Index n, Index k) {
  Index j = 0;
  for (; j + kTile <= n; j += kTile) multiply_tile<Rows, kTile>(a, b + j, c + j, n, k);
  for (; j < n; ++j) multiply_tile<Rows, 1>(a, b + j, c + j, n, k);
}

}  // namespace

void multiply(const double* a, const double* b, double* c, Index m, Index n, Index k) {
  if (k == 0) {
    std::fill_n(c, m * n, 0);
    return;
  }
  Index i = 0;
  for (; i + kTile <= m; i += kTile) multiply_rows<kTile>(a + i * k, b, c + i * n, n, k);
  for (; i < m; ++i) multiply_rows<1>(a + i * k, b, c + i * n, n, k);
}

void multiply(const int64_t* a, const int64_t* b, int64_t* c, Index m, Index n, Index k) {
  std::fill_n(c, m * n, 0);
  for (Index i = 0; k > 0 && i < m; ++i) multiply_rows<1>(a + i * k, b, c + i * n, n, k);
}

double dot(const double* a, const double* b, Index count) {
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

template <class T>
void Products<T>::run(const Task& task) const {
  const Index panels = (n + kPanelWidth - 1) / kPanelWidth;
  const Index widest = std::min(n, kPanelWidth);
  task.for_ranges(batches * panels, (m + k) * widest, [&](Index begin, Index end) {
    std::vector<T> columns(k * widest);
    std::vector<T> sums(std::min(m, kBandRows) * widest);
    std::vector<T> spare;
    for (Index i = begin; i < end; ++i) {
      const Index first = i % panels * kPanelWidth;
      const Panel panel{i / panels, first, std::min(kPanelWidth, n - first)};
      right(panel, columns.data());
      for (Index top = 0; top < m; top += kBandRows) {
        const Index rows = std::min(kBandRows, m - top);
        multiply(left(panel.batch, top, rows, spare), columns.data(), sums.data(), rows,
                 panel.width, k);
        for (Index row = 0; row < rows; ++row) result(panel, top + row, &sums[row * panel.width]);
      }
    }
  });
}

template struct Products<double>;
template struct Products<int64_t>;

}  // namespace reference
