// Attention of one new token. Its time is that of reading the cache, so all the query heads of a
// group meet each key while it is at hand, and the keys are split into chunks that any thread may
// take. A chunk leaves a partial softmax for each query, and these are merged at the end.
#pragma once

#include <span>

#include "attention/scores.hpp"

namespace backplane::cpu {

/// The queries that share one head of keys and values. They see every one of its keys.
struct QueryGroup {
  Vectors queries;
  Vectors keys;
  const float* values;  ///< Laid out like the keys.
  float* y;             ///< Dense, with a row for each query.
};

/// The scratch memory for so many queries in all, each with at most `keys` keys.
size_t decoding_bytes(size_t queries, size_t keys, size_t size);

/// Every group has as many queries, of one size.
void decode(const Machine& machine, std::span<const QueryGroup> groups, float scale, float softcap,
            float* scratch);

}  // namespace backplane::cpu
