// The kernels, as the host knows them. Device code does not include this file, so a family whose
// arguments have a header of their own can change without rebuilding the others.
#pragma once

#include "generate_params.hpp"
#include "group_query_params.hpp"
#include "integer_params.hpp"
#include "nbits_params.hpp"
#include "normalize_params.hpp"
#include "ordering_params.hpp"
#include "params.hpp"
#include "quantize_params.hpp"
#include "sampling_params.hpp"
#include "sequence_params.hpp"

namespace bp_cuda {

/// X(family, name, argument) for each kernel. Its entry point is in kernels/family.cu.
// clang-format off
#define BP_CUDA_KERNELS(X) \
  X(map, map_floats, MapParams) \
  X(map, map_integers, MapParams) \
  X(map, epilogue, EpilogueParams) \
  X(map, map_doubles, MapParams) \
  X(movement, copy, CopyParams) \
  X(movement, fill, FillParams) \
  X(movement, range, RangeParams) \
  X(movement, pad, PadParams) \
  X(movement, trilu, TriluParams) \
  X(movement, gather, GatherParams) \
  X(movement, embedding_bag, BagParams) \
  X(movement, rotary, RotaryParams) \
  X(reduce, reduce_floats, ReduceParams) \
  X(reduce, reduce_integers, ReduceParams) \
  X(reduce, scan_floats, LineParams) \
  X(reduce, scan_integers, LineParams) \
  X(normalize, softmax, LineParams) \
  X(normalize, norm, NormParams) \
  X(normalize, lp_norm, LineParams) \
  X(normalize, local_response, ResponseParams) \
  X(generate, one_hot, OneHotParams) \
  X(generate, eye, EyeParams) \
  X(generate, draw, RandomParams) \
  X(ordering, make_keys, KeyParams) \
  X(ordering, merge_runs, MergeParams) \
  X(ordering, take_top, TopParams) \
  X(ordering, select_flags, SelectParams) \
  X(ordering, suppress, SuppressParams) \
  X(ordering, list_survivors, SurvivorParams) \
  X(ordering, unique, UniqueParams) \
  X(ordering, find_targets, TargetParams) \
  X(ordering, scatter, ScatterParams) \
  X(sampling, resize, ResizeParams) \
  X(sampling, grid_sample, GridParams) \
  X(sampling, affine_grid, AffineParams) \
  X(sampling, roi_align, RegionParams) \
  X(sampling, deform, DeformParams) \
  X(sampling, fold, FoldParams) \
  X(sequence, recurrent_step, StepParams) \
  X(sequence, fourier_pass, FourierParams) \
  X(sequence, reverse_sequences, ShiftParams) \
  X(sequence, update_sequences, ShiftParams) \
  X(window, pool, PoolParams) \
  X(window, convolve, ConvParams) \
  X(attention, attention_plain, AttentionParams) \
  X(attention_tensor, attention_tensor_64, AttentionParams) \
  X(attention_tensor, attention_tensor_128, AttentionParams) \
  X(quantize, quantize, QuantizeParams) \
  X(quantize, dequantize, DequantizeParams) \
  X(quantize, find_bounds, DynamicQuantizeParams) \
  X(quantize, quantize_dynamically, DynamicQuantizeParams) \
  X(quantize, gather_blocks, BlockGatherParams) \
  X(integer, pack_lines, PackParams) \
  X(integer, pack_windows, PackWindowsParams) \
  X(integer, multiply_bytes, ByteProductParams) \
  X(integer, finish_sums, FinishSumsParams) \
  X(integer, convolve_bytes, IntegerConvParams) \
  X(nbits, expand_blocks, ExpandParams) \
  X(nbits, apply_gate, GateParams) \
  X(nbits, multiply_blocks_plain, BlockProductParams) \
  X(nbits, multiply_4_bits_one, BlockProductParams) \
  X(nbits, multiply_8_bits_one, BlockProductParams) \
  X(nbits, multiply_4_bits_few, BlockProductParams) \
  X(nbits, multiply_8_bits_few, BlockProductParams) \
  X(group_query, move_cache, MoveCacheParams) \
  X(group_query, append_tokens, AppendParams) \
  X(group_query, attend_token, DecodeParams) \
  X(group_query, merge_splits, DecodeParams) \
  /* One kernel a line. */
// clang-format on

#define BP_KERNEL_NAME(family, name, Params) name,
enum class Kernel : size_t { BP_CUDA_KERNELS(BP_KERNEL_NAME) count };
#undef BP_KERNEL_NAME

}  // namespace bp_cuda
