// The arguments of MatMulNBits's kernels, which read its weights as the file has them.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// Each column has `blocks` blocks of codes, low bits first, and a scale for each block.
struct BlockShape {
  bp_dtype type;  // Of the activations, scales and biases.
  int bits, block_shift;
  int depth, columns, blocks;
};

struct BlockWeights {
  const uint8_t* codes;
  const void* scales;
  Source zeros;  // Reals, or if u8 packed like the codes, with each column starting a byte.
  const int32_t* groups;  // The block of each row of the weights; null if they are in order.
  const void* bias;
};

/// The fused kernels read codes in chunks of this many bits, each within one block.
constexpr int kChunkBits = 128;
/// So many lanes read adjacent chunks of one column, which makes a cache line.
constexpr int kChunkLanes = 8;
/// A block of threads takes so many columns from each of `layers`.
constexpr int kLayerColumns = 8;
/// The kernels for more than one token take so many at a time.
constexpr int kFewTokens = 4;

/// With `gated`, y = swish(a * layers[0]) * (a * layers[1]). Otherwise the two layers are the same,
/// and y = activation(a * layer).
struct BlockProductParams {
  BlockShape shape;
  BlockWeights layers[2];
  const void* a;
  void* y;
  int tokens;
  bool gated;
  Activation activation;
  Fault* fault;
};

/// One block of threads for each column from `first` on, which becomes a row of `to`.
struct ExpandParams {
  BlockShape shape;
  BlockWeights weights;
  void* to;
  int first;
  Fault* fault;
};

/// gate = swish(gate) * factor
struct GateParams {
  Sink gate;
  Source factor;
  int64_t count;
};

}  // namespace bp_cuda
