// The vector loops of reductions and pooling.
#pragma once

#include "base/window.hpp"

namespace backplane::cpu {

/// Maxima and minima keep NaN.
enum class Fold { sum, sum_of_sizes, sum_of_squares, max, min };

/// Folds each of `rows` dense rows of `length` floats to one.
void fold_rows(const Machine& machine, Fold fold, const float* x, size_t rows, size_t length,
               float* y);

/// Folds `length` rows, which are `stride` apart, to one row of `columns` floats.
void fold_columns(const Machine& machine, Fold fold, const float* x, size_t length, size_t stride,
                  size_t columns, float* y);

struct Pooling {
  enum class Kind { max, average, average_with_padding };

  Window window;
  Kind kind;
  DType dtype;  ///< f32 or bf16; or for a maximum, u8 or i8 too.
};

/// Computes some of the window's lines.
void pool_lines(const Machine& machine, const Pooling& pooling, const void* x, void* y,
                size_t begin, size_t end);

}  // namespace backplane::cpu
