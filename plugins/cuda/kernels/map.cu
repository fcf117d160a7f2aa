#include "map.cuh"

BP_CUDA_ENTRY(map_floats, MapParams)
BP_CUDA_ENTRY(map_integers, MapParams)
BP_CUDA_ENTRY(epilogue, EpilogueParams)
BP_CUDA_ENTRY(map_doubles, MapParams)
