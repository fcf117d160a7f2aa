#include "ordering.cuh"

BP_CUDA_ENTRY(make_keys, KeyParams)
BP_CUDA_ENTRY(merge_runs, MergeParams)
BP_CUDA_ENTRY(take_top, TopParams)
BP_CUDA_ENTRY(select_flags, SelectParams)
BP_CUDA_ENTRY(suppress, SuppressParams)
BP_CUDA_ENTRY(list_survivors, SurvivorParams)
BP_CUDA_ENTRY(unique, UniqueParams)
BP_CUDA_ENTRY(find_targets, TargetParams)
BP_CUDA_ENTRY(scatter, ScatterParams)
