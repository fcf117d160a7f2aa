// The arguments of the kernels that sort, select and scatter.
#pragma once

#include "params.hpp"

namespace bp_cuda {

/// What is sorted: by key, and then by place, so that no two of a line are equal.
struct alignas(16) Entry {
  int64_t key, place;
};

/// Makes [line, length] entries of a tensor seen as [outer, length, inner].
struct KeyParams {
  Source in;
  Entry* entries;
  int64_t count, length, inner;
  bool descending;
};

/// Merges each `ways` sorted runs of `width` entries in a line. Only the first `keep` of a run are
/// read or written.
struct MergeParams {
  const Entry* from;
  Entry* to;
  int64_t count, length, width, ways, keep;
};

/// Writes the first `keep` of each sorted line as [outer, keep, inner]. An output may be null.
struct TopParams {
  const Entry* sorted;
  const void* from;
  void* values;
  int64_t* places;
  int64_t count, length, keep, inner;
  int width;
};

/// The flags that one thread of `select_flags` takes.
constexpr int kSelectChunk = 64;

/// With no `coordinates`, writes how many flags each chunk has set, and a zero after them.
/// Otherwise `counts` has those before each chunk, and it writes [rank, found] coordinates.
struct SelectParams {
  Source flags;
  int64_t* counts;
  int64_t* coordinates;
  int64_t count, found;
  int rank;
  int64_t extent[kMaxRank];
};

/// One block for each line of scores, which is a class of an image.
struct SuppressParams {
  const float* boxes;
  const float* scores;
  const Entry* sorted;
  uint8_t* kept;  // For each of `sorted`.
  int64_t length, classes, most;
  float overlap, least_score;
  bool has_least_score, centred;
};

/// Writes [found, 3] triples of image, class and box, for these positions in `sorted`.
struct SurvivorParams {
  const Entry* sorted;
  const int64_t* positions;
  int64_t* triples;
  int64_t found, length, classes;
};

/// With no `starts`, flags the first of each run of equal keys. Otherwise `starts` lists those, and
/// it writes the outputs that are not null.
struct UniqueParams {
  const Entry* sorted;
  uint8_t* flags;
  const int64_t* starts;
  const void* from;
  void* values;
  int64_t *firsts, *inverse, *sizes;
  int64_t count, found;
  int width;
};

/// Finds the slice of the data that each update goes to, as GatherParams finds an element. An
/// entry's key is that slice, or -1. `owners`, unless null, gets the last update of each slice.
struct TargetParams {
  Walk walk;
  Source indices;
  int depth;
  int64_t extent[kMaxRank], stride[kMaxRank];
  Entry* targets;
  int32_t* owners;
  Fault* fault;
};

enum class ScatterMode : int32_t { replace, add, mul, max, min, mean };

/// `out` holds the data already. To replace, `owners` is needed; otherwise `targets` is sorted.
struct ScatterParams {
  const Entry* targets;
  const int32_t* owners;
  Source updates;
  Sink out;
  int64_t count, slice;
  int width;
  ScatterMode mode;
};

}  // namespace bp_cuda
