#include "reduce.cuh"

BP_CUDA_ENTRY(reduce_floats, ReduceParams)
BP_CUDA_ENTRY(reduce_integers, ReduceParams)
BP_CUDA_ENTRY(scan_floats, LineParams)
BP_CUDA_ENTRY(scan_integers, LineParams)
