// The vector loops of products between 8-bit activations and BlockWeights.
#pragma once

#include "matmul/block_weights.hpp"
#include "matmul/tile.hpp"

namespace backplane::cpu {

/// kChunkDepth activations of one row. Each stands for code * scale.
struct Chunk {
  int8_t codes[kChunkDepth];
  float scale;
  float
      offset;  ///< What the weights' usual zero point takes off: -kUsualZero * scale * sum(codes).
};

/// Both products write whole rows of one panel to `sums`, which is aligned to a cache line.
struct BlockLoops {
  /// Rounds a row to as many chunks as `b` has, which are `stride` chunks apart.
  void (*quantize)(const float* x, const BlockWeights& b, Chunk* to, size_t stride);
  /// For one token, whose chunks are dense. It goes at the speed of memory.
  void (*multiply_token)(const Chunk* a, const BlockWeights& b, size_t panel, float* sums);
  /// For a prompt, whose chunks are [tile][chunk][kTileRows]. `rows` is even.
  void (*multiply_prompt)(const Chunk* a, size_t rows, const BlockWeights& b, size_t panel,
                          float* sums);
};

const BlockLoops& block_loops(const Machine& machine);

}  // namespace backplane::cpu
