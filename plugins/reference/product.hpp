// Matrix products, which MatMul, Gemm, the convolutions and their quantised forms all reduce to.
#pragma once

#include "reference/elements.hpp"

namespace reference {

/// c[m, n] = a[m, k] b[k, n], all dense. Each sum is taken in the order of k.
void multiply(const double* a, const double* b, double* c, Index m, Index n, Index k);
void multiply(const int64_t* a, const int64_t* b, int64_t* c, Index m, Index n, Index k);
double dot(const double* a, const double* b, Index count);

/// Some neighbouring columns of one product of a batch.
struct Panel {
  Index batch;
  Index first;
  Index width;
};

/// A batch of products, computed in blocks so that neither side is ever widened whole.
template <class T>
struct Products {
  Index batches;
  Index m;
  Index n;
  Index k;
  /// Some rows of the [m, k] left side, dense. If they lie nowhere yet, it puts them in `spare`.
  std::function<const T*(Index batch, Index first, Index rows, std::vector<T>& spare)> left;
  /// Fills a dense [k, width] panel of the right side.
  std::function<void(const Panel&, T* columns)> right;
  /// Takes one row of a panel of the result, and may change it.
  std::function<void(const Panel&, Index row, T* sums)> result;

  void run(const Task& task) const;
};

extern template struct Products<double>;
extern template struct Products<int64_t>;

}  // namespace reference
