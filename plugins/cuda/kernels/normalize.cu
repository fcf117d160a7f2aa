#include "normalize.cuh"

BP_CUDA_ENTRY(softmax, LineParams)
BP_CUDA_ENTRY(norm, NormParams)
BP_CUDA_ENTRY(lp_norm, LineParams)
BP_CUDA_ENTRY(local_response, ResponseParams)
