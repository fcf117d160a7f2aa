#include "normalize.cuh"

BP_CUDA_ENTRY(softmax, LineParams)
BP_CUDA_ENTRY(norm, NormParams)
