#include "attention/decoding.hpp"

#include <algorithm>
#include <cmath>

#include "base/shares.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kChunkKeys = 48;
/// The queries whose scores lie on the stack together.
constexpr size_t kQueriesAtOnce = 12;

/// A partial result is `size` weighted values, then the peak and the total of their weights.
constexpr size_t partial_floats(size_t size) { return size + 2; }

void attend_chunk(const ScoreOps& ops, const QueryGroup& group, size_t first_key, ScoreRow row,
                  float* partials) {
  const size_t size = group.keys.size;
  const size_t stride = group.keys.stride;
  const size_t count = std::min(kChunkKeys, group.keys.count - first_key);
  const Vectors keys{group.keys.data + (first_key * stride), count, size, stride};
  const Vectors values{group.values + (first_key * stride), count, size, stride};
  const float* next = first_key + count < group.keys.count ? keys.data + (count * stride) : nullptr;
  alignas(kCacheLine) float scores[kQueriesAtOnce * kChunkKeys];
  row.count = row.last = count;
  for (size_t first = 0; first < group.queries.count; first += kQueriesAtOnce) {
    Vectors queries = group.queries;
    queries.data += first * queries.stride;
    queries.count = std::min(kQueriesAtOnce, queries.count - first);
    float* const results = partials + (first * partial_floats(size));
    ops.dot_each(queries, keys, values.data, scores, kChunkKeys);
    for (size_t q = 0; q < queries.count; ++q) {
      row.weights = row.scores = scores + (q * kChunkKeys);
      const Softmax softmax = ops.weigh(row);
      results[(q * partial_floats(size)) + size] = softmax.peak;
      results[(q * partial_floats(size)) + size + 1] = softmax.total;
    }
    ops.blend({scores, queries.count, count, kChunkKeys}, values, next, results,
              partial_floats(size));
  }
}

/// One query's result from its partial ones. `factors` has room for one float for each.
void merge(const ScoreOps& ops, const Vectors& partials, float* factors, float* y) {
  const auto tail = [&](size_t i) { return partials.data + (i * partials.stride) + partials.size; };
  float peak = -INFINITY;
  for (size_t i = 0; i < partials.count; ++i) peak = std::max(peak, tail(i)[0]);
  double total = 0;
  for (size_t i = 0; i < partials.count; ++i) {
    factors[i] = std::exp(tail(i)[0] - peak);
    total += factors[i] * tail(i)[1];
  }
  const auto share = static_cast<float>(total == 0 ? 0 : 1 / total);
  for (size_t i = 0; i < partials.count; ++i) factors[i] *= share;
  ops.blend({factors, 1, partials.count, 0}, partials, nullptr, y, 0);
}

}  // namespace

size_t decoding_bytes(size_t queries, size_t keys, size_t size) {
  return ceil_div(keys, kChunkKeys) * ((queries * partial_floats(size)) + 1) * sizeof(float);
}

void decode(const Machine& machine, std::span<const QueryGroup> groups, float scale, float softcap,
            float* scratch) {
  const ScoreOps& ops = score_ops(machine);
  const size_t size = groups[0].keys.size;
  const size_t members = groups[0].queries.count;
  const size_t chunk_floats = members * partial_floats(size);
  size_t chunks = 0;
  for (const QueryGroup& group : groups)
    chunks = std::max(chunks, ceil_div(group.keys.count, kChunkKeys));
  ScoreRow row;
  row.scale = scale;
  row.softcap = softcap;
  const auto one = [](size_t begin, size_t) { return begin + 1; };
  const auto attend = [&](const Piece& piece, size_t) {
    const QueryGroup& group = groups[piece.begin / chunks];
    const size_t first_key = piece.begin % chunks * kChunkKeys;
    if (first_key < group.keys.count)
      attend_chunk(ops, group, first_key, row, scratch + (piece.begin * chunk_floats));
  };
  parallel_pieces(machine, groups.size() * chunks, grain_for(kChunkKeys * size), one, attend);

  float* const factors = scratch + (groups.size() * chunks * chunk_floats);
  for (size_t index = 0; index < groups.size(); ++index) {
    const size_t count = ceil_div(groups[index].keys.count, kChunkKeys);
    for (size_t q = 0; q < members; ++q) {
      const float* first = scratch + (index * chunks * chunk_floats) + (q * partial_floats(size));
      merge(ops, {first, count, size, chunk_floats}, factors, groups[index].y + (q * size));
    }
  }
}

}  // namespace backplane::cpu
