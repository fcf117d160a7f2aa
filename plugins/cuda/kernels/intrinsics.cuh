// All that the kernels ask of the hardware. A compiler other than nvcc must be given its own
// definitions of these names first, which is how the tests run the kernels without a GPU.
#pragma once

#include <cstdint>

#ifdef __CUDACC__

#define BP_DEVICE __device__ __forceinline__
#define BP_UNROLL _Pragma("unroll")
#define BP_NO_UNROLL _Pragma("unroll 1")

namespace bp_cuda {

BP_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
BP_DEVICE int block_size() { return static_cast<int>(blockDim.x); }
BP_DEVICE int64_t block_index() { return blockIdx.x; }
BP_DEVICE int64_t grid_size() { return gridDim.x; }
BP_DEVICE void sync_block() { __syncthreads(); }
BP_DEVICE void sync_warp() { __syncwarp(); }

/// Every lane of the warp must call it.
BP_DEVICE float shuffle_xor(float value, int lanes) {
  return __shfl_xor_sync(0xffffffffU, value, lanes);
}

/// The block's shared memory, uninitialised. A kernel uses one T.
template <class T>
BP_DEVICE T& shared() {
  __shared__ T memory;
  return memory;
}

/// c[16x8] += a[16x16] * b[16x8] on tensor cores, in the fragment layout of PTX's mma.m16n8k16.
BP_DEVICE void multiply_tiles(bool bf16, float (&c)[4], const uint32_t (&a)[4],
                              const uint32_t (&b)[2]) {
#define BP_MMA(type)                                                        \
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f32." type "." type       \
               ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])             \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
  if (bf16) {
    BP_MMA("bf16");
  } else {
    BP_MMA("f16");
  }
#undef BP_MMA
}

}  // namespace bp_cuda

#endif
