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

/// Each weight is exp(score - peak), and they add up to `total`, which is 0 if every key is masked.
struct Softmax {
  float peak;
  float total;
};

/// What turns a head by its position.
struct Angles {
  const float* cos = nullptr;
  const float* sin = nullptr;
  size_t pairs = 0;          ///< The elements after these are copied.
  bool interleaved = false;  ///< A pair is two neighbours, and not one from each half.
};

/// A long f32 sum is taken in pieces of this many keys, so that its error does not grow with it.
constexpr size_t kKeysInASum = 2048;

struct ScoreOps {
  /// `y` may be `x`.
  void (*rotate)(const float* x, size_t size, const Angles& angles, float* y);
  /// Softmax without its division.
  Softmax (*weigh)(const ScoreRow& row);
  /// Turns a bool mask into a bias of 0 and minus infinity.
  void (*bias_of)(const uint8_t* mask, size_t count, float* bias);
  /// Zeroes the scores whose mark is `dropped`. It reads and writes whole vectors of scores.
  void (*drop)(const float* marks, float dropped, size_t count, float* scores);
  /// Whether all elements are finite. They are f32 or bf16.
  bool (*all_finite)(const Vectors& x, DType dtype);
  /// Stores each row times its factor, as f32 or bf16. It reads whole vectors.
  void (*store_scaled)(const Vectors& x, const float* factors, void* y, size_t stride, DType dtype);
  /// For a few queries, which would not repay packing. Each gets a row of `y`, `stride` apart, and
  /// meanwhile a row of `upcoming`, which is like the keys or values, is fetched for each key.
  /// This gives the dot products with the keys,
  void (*dot_each)(const Vectors& queries, const Vectors& keys, const float* upcoming, float* y,
                   size_t stride);
  /// and this the weighted sum of the values.
  void (*blend)(const Vectors& weights, const Vectors& values, const float* upcoming, float* y,
                size_t stride);
};

const ScoreOps& score_ops(const Machine& machine);

}  // namespace backplane::cpu
