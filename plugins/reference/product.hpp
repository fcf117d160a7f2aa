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

/// A batch of products, computed a panel at a time so that the right side is never widened whole.
template <class T>
struct Products {
  Index batches;
  Index m;
  Index n;
  Index k;
  /// The dense [m, k] left side of a product.
  std::function<const T*(Index batch)> left;
  /// Fills a dense [k, width] panel of the right side.
  std::function<void(const Panel&, T* columns)> right;
  /// Takes one row of a panel of the result, and may change it.
  std::function<void(const Panel&, Index row, T* sums)> result;

  void run(const Task& task) const;
};

extern template struct Products<double>;
extern template struct Products<int64_t>;

}  // namespace reference
