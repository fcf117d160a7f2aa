#include "attention.cuh"

BP_CUDA_WIDE_ENTRY(attention_plain, AttentionParams)
