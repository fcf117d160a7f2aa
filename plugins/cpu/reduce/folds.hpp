// The vector loops that combine rows: reductions, pooling, interpolation and the norms by channel.
#pragma once

#include "base/activation.hpp"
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

/// For `rows` dense rows: each column's mean, and after those, its sum of squared deviations.
void column_moments(const Machine& machine, const float* x, size_t rows, size_t columns, float* y);

/// y = activation((x - mean) * factor + shift), with one of each for every column.
struct Standardization {
  const float* means;
  const float* factors;
  const float* shifts;
  Activation activation;
};

/// `y` may be `x`.
void standardize_rows(const Machine& machine, const Standardization& how, const float* x,
                      size_t rows, size_t columns, float* y);

/// Each row of a result as a weighted sum of rows of a source.
struct Blending {
  struct Term {
    size_t offset;  ///< Of the source's row, in elements.
    float weight;
  };

  size_t width = 0;
  std::vector<Term> terms;
  std::vector<size_t> ends;  ///< Of each row's terms.
};

/// `y` gets `count` rows, from the row `first` on.
void blend_rows(const Machine& machine, const Blending& blending, const float* x, size_t first,
                size_t count, float* y);

struct Pooling {
  enum class Kind { max, average, average_with_padding, l1, l2 };

  Window window;
  Kind kind;
  DType dtype;  ///< f32; bf16 too for an average; and bf16, u8 or i8 for a maximum.
};

/// Computes some of the window's lines.
void pool_lines(const Machine& machine, const Pooling& pooling, const void* x, void* y,
                size_t begin, size_t end);

}  // namespace backplane::cpu
