// The arguments of GroupQueryAttention's kernels. They read the lengths on the device, and no
// argument or grid depends on those, so one recorded graph serves every step that fits the cache.
//
// Row 0 of a cache holds position 0, or in a sliding cache, the oldest that is left.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// What says where the new tokens of each row of the batch belong.
struct StepLengths {
  const int32_t* last;  // seqlens_k
  int tokens;
  int past;    // The rows of the past cache.
  int limit;   // The most tokens that a row may end with, unless the cache slides.
  int window;  // The most keys that a query sees.
  bool slides;
  Fault* fault;
};

struct Rotation {
  const void* cos;  // Null if heads are not turned.
  const void* sin;
  const int64_t* positions;  // Null if they are the tokens' places.
  int64_t position_stride[2], table_rows;
  int pairs;
  bool interleaved;
};

/// Writes the rows [first, rows) of each head of `to`, in units of `width` bytes. With `drops`,
/// they are those that a sliding cache keeps after the step. Rows with no source become zero.
struct MoveCacheParams {
  StepLengths lengths;
  Heads from, to;
  int64_t batch;
  int heads, units, width;
  int from_rows, first, rows;
  int row_step;  // A thread takes every so-manyth row, in order. In place, it must take all.
  bool drops;
};

/// The new tokens, and the caches that they go to.
struct NewTokens {
  StepLengths lengths;
  Rotation rotation;
  bp_dtype type;
  Heads q, k, v, keys, values;
  int64_t batch;
  int heads, key_heads, size;
};

struct AppendParams {
  NewTokens tokens;  // A sliding cache is a copy with room for them, which has dropped nothing.
  Heads turned;      // For the queries, if there is a rotation.
  int64_t* counts;   // Of the keys in each row of the batch.
};

/// A block of `attend_token` takes so many of the query heads of one key head, and so many keys at
/// a time.
constexpr int kDecodeHeads = 4;
constexpr int kDecodeKeys = 2 * kWarp;
constexpr int kMostSplits = 2 * kWarp;

/// The largest of some scores, and the sum of exp(score - peak).
struct SoftmaxPart {
  float peak, weight;
};

/// The keys are split over `splits` blocks. Unless that is 1, `merge_splits` writes the result.
struct DecodeParams {
  NewTokens tokens;
  ScoreMask bias;
  void* out;
  float scale, softcap;
  int splits;
  SoftmaxPart* parts;  // [batch, head, split]
  float* part_values;  // [batch, head, split, size rounded up to four]
  bool quads;          // The rows of the caches are aligned to four elements.
};

}  // namespace bp_cuda
