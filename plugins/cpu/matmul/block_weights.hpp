// Block-quantised weights, packed for products with 8-bit activations.
//
// The depth is cut into chunks of 32, and a block is a whole number of chunks. A panel is a run of
// records, one for each block:
//   codes   [chunk][4 or 8 words][column] 32-bit words. Word w of 8-bit codes holds the depths 4w
//           to 4w + 3. Word w of 4-bit codes holds 8w to 8w + 3 in the low halves of its bytes, and
//           8w + 4 to 8w + 7 in the high halves.
//   scales  [column], in 16 bits if that loses nothing.
//   zeros   [column] bf16, if there are any: the zero point over kUsualZero.
// Columns past the last have a scale of 0.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

constexpr size_t kChunkDepth = 32;
constexpr size_t kLargestBlock = 256;
/// The zero point of weights that store none.
constexpr float kUsualZero = 8;

/// Cheap to copy.
struct BlockWeights {
  size_t depth = 0;
  size_t columns = 0;
  size_t block = 0;  ///< The depth that shares a scale: a power of 2.
  size_t bits = 0;   ///< 4 or 8.
  size_t panel = 0;  ///< In columns.
  DType scale_dtype = DType::f32;
  bool has_zeros = false;
  WeightBuffer memory;

  size_t blocks() const { return ceil_div(depth, block); }
  size_t chunks() const { return blocks() * (block / kChunkDepth); }
  size_t panels() const { return ceil_div(columns, panel); }
  size_t chunk_bytes() const { return panel * kChunkDepth * bits / 8; }
  size_t scales_offset() const { return block / kChunkDepth * chunk_bytes(); }
  size_t zeros_offset() const { return scales_offset() + (panel * bp::bits(scale_dtype) / 8); }
  size_t record_bytes() const { return zeros_offset() + (has_zeros ? panel * 2 : 0); }
  std::byte* record(size_t of_panel, size_t of_block) const {
    return memory.get() + (((of_panel * blocks()) + of_block) * record_bytes());
  }
  /// Writes `depth` floats.
  void dequantize(size_t column, float* to) const;
};

/// The operands of MatMulNBits, or of a GatherBlockQuantized that reads the same table.
struct BlockSource {
  bp::Value codes;
  bp::Value scales;
  bp::Value zero_points;
  size_t depth;
  size_t columns;
  size_t block;
  size_t bits;

  bool can_pack() const;
};

/// For `prepare`. Kernels that give the same source share the memory.
BlockWeights pack_block_weights(const bp::Call& call, const BlockSource& source);

}  // namespace backplane::cpu
