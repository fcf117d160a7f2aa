#include "quantize.cuh"

BP_CUDA_ENTRY(quantize, QuantizeParams)
BP_CUDA_ENTRY(dequantize, DequantizeParams)
BP_CUDA_ENTRY(find_bounds, DynamicQuantizeParams)
BP_CUDA_ENTRY(quantize_dynamically, DynamicQuantizeParams)
BP_CUDA_ENTRY(gather_blocks, BlockGatherParams)
