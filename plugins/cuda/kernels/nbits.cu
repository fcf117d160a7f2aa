#include "nbits.cuh"

BP_CUDA_ENTRY(expand_blocks, ExpandParams)
BP_CUDA_ENTRY(apply_gate, GateParams)
BP_CUDA_ENTRY(multiply_blocks_plain, BlockProductParams)
BP_CUDA_ENTRY(multiply_4_bits_one, BlockProductParams)
BP_CUDA_ENTRY(multiply_8_bits_one, BlockProductParams)
BP_CUDA_ENTRY(multiply_4_bits_few, BlockProductParams)
BP_CUDA_ENTRY(multiply_8_bits_few, BlockProductParams)
