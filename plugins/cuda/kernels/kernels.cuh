// The body of every kernel in BP_CUDA_KERNELS.
#pragma once

#include "attention.cuh"
#include "attention_tensor.cuh"
#include "map.cuh"
#include "movement.cuh"
#include "normalize.cuh"
#include "reduce.cuh"
#include "window.cuh"
