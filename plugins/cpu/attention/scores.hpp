// The vector loops of attention that are not tiles of a matrix product.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

/// One query's products with the keys, and what decides which of them count.
struct ScoreRow {
  float* scores = nullptr;  ///< With room for `count` rounded up to a whole vector.
  size_t count = 0;
  size_t first = 0;  ///< Keys outside [first, last) are masked.
  size_t last = 0;
  float scale = 1;
  float softcap = 0;
  const float* bias = nullptr;  ///< Optional: added to the scores.
  /// Receives `count` weights, and zeros up to a whole vector. As f32 it may be `scores`.
  void* weights = nullptr;
  DType dtype = DType::f32;
};

/// Rows of f32 that are `stride` elements apart.
struct Vectors {
  const float* data;
  size_t count;
  size_t size;
  size_t stride;
};

struct ScoreOps {
  /// Softmax without its division. Returns the factor that remains: 0 if every key is masked.
  float (*weigh)(const ScoreRow& row);
  /// Turns a bool mask into a bias of 0 and minus infinity.
  void (*bias_of)(const uint8_t* mask, size_t count, float* bias);
  /// Stores each row times its factor, as f32 or bf16. It reads whole vectors.
  void (*store_scaled)(const Vectors& x, const float* factors, void* y, size_t stride, DType dtype);
  /// For a few queries, which would not repay packing: one dot product for each key,
  void (*dot_each)(const float* query, const Vectors& keys, float* scores);
  /// and the weighted sum of the values.
  void (*blend)(const float* weights, const Vectors& values, float factor, float* y);
};

const ScoreOps& score_ops(const Machine& machine);

}  // namespace backplane::cpu
