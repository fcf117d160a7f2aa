// Arrays of f32, f16 or bf16, as the libraries read and write them.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <library_types.h>

#include <bit>
#include <cstdint>

namespace host_cuda {

inline size_t width_of(cudaDataType type) {
  if (type == CUDA_R_8I) return 1;
  return type == CUDA_R_32F || type == CUDA_R_32I ? 4 : 2;
}

inline float read(cudaDataType type, const void* array, int64_t i) {
  if (type == CUDA_R_32F) return static_cast<const float*>(array)[i];
  if (type == CUDA_R_16F) return __half2float(static_cast<const __half*>(array)[i]);
  return __bfloat162float(static_cast<const __nv_bfloat16*>(array)[i]);
}

inline void write(cudaDataType type, void* array, int64_t i, float value) {
  if (type == CUDA_R_32F) static_cast<float*>(array)[i] = value;
  if (type == CUDA_R_16F) static_cast<__half*>(array)[i] = __float2half_rn(value);
  if (type == CUDA_R_16BF) static_cast<__nv_bfloat16*>(array)[i] = __float2bfloat16_rn(value);
}

/// In f32, with several partial sums as tiled kernels have.
inline float dot(const float* a, const float* b, int64_t count) {
  constexpr int ways = 8;
  float partial[ways] = {};
  int64_t i = 0;
  for (; i + ways <= count; i += ways) {
    for (int j = 0; j < ways; ++j) partial[j] += a[i + j] * b[i + j];
  }
  float sum = 0;
  for (; i < count; ++i) sum += a[i] * b[i];
  for (const float part : partial) sum += part;
  return sum;
}

/// Keeps the ten fraction bits that TF32 has.
inline float to_tf32(float value) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0xffffe000U);
}

inline bool is_aligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

}  // namespace host_cuda
