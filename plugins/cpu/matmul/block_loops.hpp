// The vector loops of products between 8-bit activations and BlockWeights.
#pragma once

#include <optional>

#include "matmul/block_weights.hpp"
#include "matmul/tile.hpp"

namespace backplane::cpu {

constexpr size_t kFetchAhead = 2048;

/// kChunkDepth activations of one row. Each stands for code * scale.
struct Chunk {
  int8_t codes[kChunkDepth];
  float scale;
  float
      offset;  ///< What the weights' usual zero point takes off: -kUsualZero * scale * sum(codes).
};

/// Dense rows of activations: x, or x * factors, or with an `epsilon`, RMSNormalization(x,
/// factors).
struct BlockInput {
  const float* x = nullptr;
  size_t rows = 0;
  const float* factors = nullptr;
  size_t factor_stride = 0;  ///< Between rows.
  std::optional<float> epsilon;
};

/// Both products write whole rows of one panel to `sums`, which is aligned to a cache line.
struct BlockLoops {
  /// Rounds a row to as many chunks as `b` has, which are `stride` chunks apart.
  void (*quantize)(const BlockInput& input, size_t row, const BlockWeights& b, Chunk* to,
                   size_t stride);
  /// For one token, whose chunks are dense, and `count` panels. It goes at the speed of memory, and
  /// fetches the weights kFetchAhead bytes before it needs them.
  void (*multiply_token)(const Chunk* a, const BlockWeights& b, size_t panel, size_t count,
                         float* sums);
  /// For a prompt, whose chunks are [tile][chunk][kTileRows]. `rows` is even.
  void (*multiply_prompt)(const Chunk* a, size_t rows, const BlockWeights& b, size_t panel,
                          float* sums);
};

const BlockLoops& block_loops(const Machine& machine);

}  // namespace backplane::cpu
