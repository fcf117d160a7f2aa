#include "group_query.cuh"

BP_CUDA_ENTRY(move_cache, MoveCacheParams)
BP_CUDA_ENTRY(append_tokens, AppendParams)
BP_CUDA_ENTRY(attend_token, DecodeParams)
BP_CUDA_ENTRY(merge_splits, DecodeParams)
