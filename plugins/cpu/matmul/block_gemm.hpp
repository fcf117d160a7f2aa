// Products of f32 rows, rounded to 8 bits in blocks, with block-quantised weights.
#pragma once

#include "matmul/block_loops.hpp"
#include "matmul/gemm.hpp"

namespace backplane::cpu {

struct BlockProduct {
  const BlockWeights* b = nullptr;
  Epilogue epilogue;
};

size_t block_scratch_bytes(const Machine& machine, size_t rows, const BlockWeights& b);

/// Multiplies the rows by several weights of one depth and block size, on the core's threads.
void multiply_blocks(const Machine& machine, const BlockInput& input,
                     std::span<const BlockProduct> products, void* scratch);

}  // namespace backplane::cpu
