// The entry points of the one module that the plugin loads.
#include "kernels.cuh"

#define BP_ENTRY(name, Params)                                    \
  extern "C" __global__ void __launch_bounds__(bp_cuda::kBlock)   \
      bp_##name(const __grid_constant__ bp_cuda::Params params) { \
    bp_cuda::name(params);                                        \
  }
BP_CUDA_KERNELS(BP_ENTRY)
