#include "window.cuh"

BP_CUDA_ENTRY(pool, PoolParams)
BP_CUDA_ENTRY(convolve, ConvParams)
