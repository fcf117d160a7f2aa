#include "movement.cuh"

BP_CUDA_ENTRY(copy, CopyParams)
BP_CUDA_ENTRY(fill, FillParams)
BP_CUDA_ENTRY(range, RangeParams)
BP_CUDA_ENTRY(pad, PadParams)
BP_CUDA_ENTRY(trilu, TriluParams)
BP_CUDA_ENTRY(gather, GatherParams)
BP_CUDA_ENTRY(embedding_bag, BagParams)
BP_CUDA_ENTRY(rotary, RotaryParams)
