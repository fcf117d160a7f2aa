#include "attention_tensor.cuh"

BP_CUDA_WIDE_ENTRY(attention_tensor_64, AttentionParams)
BP_CUDA_WIDE_ENTRY(attention_tensor_128, AttentionParams)
