#include "generate.cuh"

BP_CUDA_ENTRY(one_hot, OneHotParams)
BP_CUDA_ENTRY(eye, EyeParams)
BP_CUDA_ENTRY(draw, RandomParams)
