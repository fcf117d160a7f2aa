#include "sampling.cuh"

BP_CUDA_ENTRY(resize, ResizeParams)
BP_CUDA_ENTRY(grid_sample, GridParams)
BP_CUDA_ENTRY(affine_grid, AffineParams)
BP_CUDA_ENTRY(roi_align, RegionParams)
BP_CUDA_ENTRY(deform, DeformParams)
BP_CUDA_ENTRY(fold, FoldParams)
