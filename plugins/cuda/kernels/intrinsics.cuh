// All that the kernels ask of the hardware. A compiler other than nvcc must be given its own
// definitions of these names first, which is how the tests run the kernels without a GPU.
#pragma once

#include <cstdint>

#ifdef __CUDACC__

#define BP_DEVICE __device__ __forceinline__
#define BP_UNROLL _Pragma("unroll")
#define BP_NO_UNROLL _Pragma("unroll 1")

#define BP_BOUNDED_ENTRY(name, Params, least_blocks)                          \
  extern "C" __global__ void __launch_bounds__(bp_cuda::kBlock, least_blocks) \
      bp_##name(const __grid_constant__ bp_cuda::Params params) {             \
    bp_cuda::name(params);                                                    \
  }
/// Makes `name(const Params&)` the kernel bp_name, with at most 128 registers for each thread.
#define BP_CUDA_ENTRY(name, Params) BP_BOUNDED_ENTRY(name, Params, 2)
/// With up to 255 registers, for a kernel that would spill. Fewer threads then run at once.
#define BP_CUDA_WIDE_ENTRY(name, Params) BP_BOUNDED_ENTRY(name, Params, 1)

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

BP_DEVICE uint32_t bits_of(float value) { return __float_as_uint(value); }
BP_DEVICE float float_of(uint32_t bits) { return __uint_as_float(bits); }

/// `sum` plus the four products of the signed bytes of `a` and `b`.
BP_DEVICE uint32_t dot_bytes(uint32_t a, uint32_t b, uint32_t sum) {
  return __dp4a(static_cast<int>(a), static_cast<int>(b), static_cast<int>(sum));
}

/// (word & mask) | bits, in one instruction even if both are constants.
BP_DEVICE uint32_t mask_and_set(uint32_t word, uint32_t mask, uint32_t bits) {
  uint32_t result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(word), "r"(mask), "r"(bits));
  return result;
}

BP_DEVICE void atomic_max(int32_t* word, int32_t value) { atomicMax(word, value); }

/// The block's shared memory, uninitialised. A kernel uses one T.
template <class T>
BP_DEVICE T& shared() {
  __shared__ T memory;
  return memory;
}

/// c[16x8] += a[16x16] * b[16x8] on tensor cores, in the fragment layout of PTX's mma.m16n8k16.
/// Turing has no bf16, and its devices do not claim that dtype.
BP_DEVICE void multiply_tiles([[maybe_unused]] bool bf16, float (&c)[4], const uint32_t (&a)[4],
                              const uint32_t (&b)[2]) {
#if __CUDA_ARCH__ < 800
  // The fragments of an m16n8k16 are those of two m16n8k8, one after the other.
  BP_UNROLL
  for (int half = 0; half < 2; ++half) {
    asm volatile(
        "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[2 * half]), "r"(a[(2 * half) + 1]), "r"(b[half]));
  }
#else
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
#endif
}

}  // namespace bp_cuda

#endif
