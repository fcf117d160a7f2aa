// The vector loops of softmax and the norms.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

/// Softmax, or its logarithm, of `rows` dense rows. `y` may be `x`.
void softmax_rows(const Machine& machine, const float* x, float* y, size_t rows, size_t width,
                  bool logarithm);

/// The same down each of `columns` adjacent columns, whose rows are `stride` elements apart.
void softmax_columns(const Machine& machine, const float* x, float* y, size_t height, size_t stride,
                     size_t columns, bool logarithm);

/// The operands of a norm over dense rows.
struct RowNorm {
  size_t width = 0;
  float epsilon = 0;
  bool centred = true;  ///< False for RMSNormalization.
  const float* x = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;      ///< Optional.
  float* y = nullptr;               ///< May be `x`.
  float* mean = nullptr;            ///< Optional; one for each row.
  float* inverse_stddev = nullptr;  ///< Likewise.
};

void normalize_rows(const Machine& machine, const RowNorm& norm, size_t begin, size_t end);

}  // namespace backplane::cpu
