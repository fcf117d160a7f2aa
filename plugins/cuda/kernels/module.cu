// The entry points of the one module that the plugin loads.
#include "kernels.cuh"

using Name = bp_cuda::Kernel;

/// The blocks that must fit on a multiprocessor, which caps a kernel's registers. With two, the
/// attention of a base-sized model at batch 1 is a single wave.
constexpr int least_blocks(Name kernel) { return kernel == Name::attention_tensor_128 ? 1 : 2; }

#define BP_ENTRY(name, Params)                                                            \
  extern "C" __global__ void __launch_bounds__(bp_cuda::kBlock, least_blocks(Name::name)) \
      bp_##name(const __grid_constant__ bp_cuda::Params params) {                         \
    bp_cuda::name(params);                                                                \
  }
BP_CUDA_KERNELS(BP_ENTRY)
