#include "integer.cuh"

BP_CUDA_ENTRY(pack_lines, PackParams)
BP_CUDA_ENTRY(pack_windows, PackWindowsParams)
BP_CUDA_ENTRY(multiply_bytes, ByteProductParams)
BP_CUDA_ENTRY(finish_sums, FinishSumsParams)
BP_CUDA_ENTRY(convolve_bytes, IntegerConvParams)
