// The matrix product in f64.
#pragma once

#include "matmul/panels.hpp"

namespace backplane::cpu {

/// The rows of A that pay for packing a panel of B.
constexpr size_t kDoubleBlockRows = 32 * kTileRows;

/// y += factor * a * b, on the calling thread. Rows of `y` are `stride` apart.
void add_double_product(const Machine& machine, const Matrix& a, const Matrix& b, double factor,
                        double* y, size_t stride);

}  // namespace backplane::cpu
