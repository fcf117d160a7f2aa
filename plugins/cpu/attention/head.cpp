#include "attention/head.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace backplane::cpu {
namespace {

constexpr size_t kBlockTiles = 4;
constexpr size_t kBlockQueries = kBlockTiles * kTileRows;
constexpr size_t kFewestWorthPacking = 5;

/// The end of the keys that a query sees.
size_t last_key(const Scoring& scoring, size_t query) {
  if (scoring.right < 0) return scoring.limit;
  const int64_t last = scoring.position + static_cast<int64_t>(query) + scoring.right + 1;
  return std::clamp<int64_t>(last, 0, static_cast<int64_t>(scoring.limit));
}

size_t first_key(const Scoring& scoring, size_t query) {
  if (scoring.left < 0) return 0;
  return std::max<int64_t>(scoring.position + static_cast<int64_t>(query) - scoring.left, 0);
}

size_t tile_height(size_t rows) { return ceil_div(rows, ceil_div(rows, kTileRows)); }

void* row_of(const Matrix& matrix, size_t row, size_t column = 0) {
  return const_cast<void*>(matrix.block(row, column, 1, 1).data);
}

Vectors vectors_of(const Matrix& matrix) {
  return {static_cast<const float*>(matrix.data), matrix.rows, matrix.columns, matrix.row_stride};
}

void pick_biases(const Matrix& row, const int64_t* places, float* biases) {
  for (size_t key = 0; key < row.columns; ++key) {
    const size_t at = places[key] * row.column_stride;
    if (row.dtype == DType::f32) {
      biases[key] = static_cast<const float*>(row.data)[at];
    } else {
      biases[key] = static_cast<const uint8_t*>(row.data)[at] != 0 ? 0 : -INFINITY;
    }
  }
}

/// A head's rows are short and far apart, so the processor does not foresee them.
void fetch_row(const Matrix& matrix, size_t row) {
  if (row >= matrix.rows) return;
  const size_t size = matrix.dtype == DType::f32 ? 4 : 2;
  const char* start = static_cast<const char*>(matrix.data) + (row * matrix.row_stride * size);
  for (size_t i = 0; i < matrix.columns * size; i += kCacheLine)
    __builtin_prefetch(start + i, 0, 2);
}

}  // namespace

Head::Layout Head::lay_out(const Machine& machine, DType dtype, size_t queries, size_t keys,
                           size_t key_size, size_t value_size) {
  const size_t panel = tile_kernels(machine).panel;
  Layout layout;
  layout.arithmetic = dtype == DType::bf16 ? Arithmetic::bf16 : Arithmetic::f32;
  layout.packs = queries >= kFewestWorthPacking || dtype != DType::f32;
  const size_t per_step = elements_per_step(layout.arithmetic);
  layout.key_steps = key_size / per_step;
  layout.padded_keys = round_up(keys, kMaxPanel);
  // The extra vectors keep the rows of a tile out of one set of the cache.
  layout.score_stride = layout.padded_keys + 32;
  const auto reserve = [&](size_t units) {
    return std::exchange(layout.bytes, layout.bytes + round_up(units * kStepBytes, 256));
  };
  const size_t scores = (layout.packs ? kBlockQueries : 1) * layout.score_stride;
  layout.scores = reserve(scores);
  layout.weights = per_step == 1 ? layout.scores : reserve(scores / per_step);
  for (size_t& mask : layout.masks) mask = reserve(layout.padded_keys);
  if (layout.packs) {
    layout.keys = reserve(layout.key_steps * layout.padded_keys);
    layout.values = reserve(layout.padded_keys / per_step * round_up(value_size, panel));
  }
  return layout;
}

Head::Head(const Machine& machine, const Layout& layout, std::byte* scratch, const Matrix& keys,
           const Matrix& values)
    : machine_(machine),
      tiles_(tile_kernels(machine)),
      blocks_(block_ops(machine)),
      scores_(score_ops(machine)),
      layout_(layout),
      scratch_(scratch),
      keys_(keys),
      values_(values) {
  if (!layout.packs) return;
  pack_keys();
  pack_values();
}

/// A pair of bf16 moves as one f32.
void Head::pack_keys() {
  const size_t panel = tiles_.panel;
  const size_t stride = keys_.row_stride / elements_per_step(layout_.arithmetic);
  const Matrix units{keys_.data, DType::f32, layout_.key_steps, keys_.rows, 1, stride};
  for (size_t key = 0; key < keys_.rows; key += panel) {
    float* to = at<float>(layout_.keys) + (key * layout_.key_steps);
    const size_t count = std::min(panel, keys_.rows - key);
    if (count < panel) std::fill_n(to, panel * layout_.key_steps, 0.0F);
    blocks_.gather(units.block(0, key, layout_.key_steps, count), to, panel);
  }
}

void Head::pack_values() {
  constexpr size_t kBandRows = 16;
  const size_t panel = tiles_.panel;
  const size_t per_step = elements_per_step(layout_.arithmetic);
  for (size_t column = 0; column < values_.columns; column += panel) {
    const size_t columns = std::min(panel, values_.columns - column);
    float* to = at<float>(layout_.values) + (column * layout_.padded_keys / per_step);
    if (per_step == 1) {
      if (columns % tiles_.lanes != 0) std::fill_n(to, values_.rows * panel, 0.0F);
      blocks_.gather(values_.block(0, column, values_.rows, columns), to, panel);
      continue;
    }
    alignas(kCacheLine) float band[kBandRows * kMaxPanel] = {};
    for (size_t row = 0; row < values_.rows; row += kBandRows) {
      const size_t rows = std::min(kBandRows, values_.rows - row);
      if (rows % 2 != 0) std::fill_n(band + (rows * panel), panel, 0.0F);
      blocks_.gather(values_.block(row, column, rows, columns), band, panel);
      blocks_.pack(band, rows, Format::bf16_pairs, 0, to + (row / per_step * panel));
    }
  }
}

void Head::attend(const Matrix& queries, const Scoring& scoring, const Matrix& y) {
  if (!layout_.packs) return attend_singly(queries, scoring, y);
  for (size_t row = 0; row < kBlockQueries; ++row) fetch_row(queries, row);
  for (size_t first = 0; first < queries.rows; first += kBlockQueries) {
    if (first != 0) machine_.poll();
    attend_block(queries, first, scoring, y);
  }
}

void Head::attend_singly(const Matrix& queries, const Scoring& scoring, const Matrix& y) {
  auto* scores = at<float>(layout_.scores);
  for (size_t query = 0; query < queries.rows; ++query) {
    const Matrix seen = keys_.block(0, 0, last_key(scoring, query), keys_.columns);
    scores_.dot_each(vectors_of(queries.block(query, 0, 1, queries.columns)), vectors_of(seen),
                     nullptr, scores, 0);
    const float factor = weigh(scoring, query, 0, {0, values_.rows});
    auto* result = static_cast<float*>(row_of(y, query));
    scores_.blend({scores, 1, values_.rows, 0}, vectors_of(values_), nullptr, result, 0);
    for (size_t i = 0; i < y.columns; ++i) result[i] *= factor;
  }
}

Head::Range Head::range_of(const Scoring& scoring, size_t first, size_t last) {
  const size_t end = last_key(scoring, last);
  const size_t begin = std::min(first_key(scoring, first), end) / tiles_.panel * tiles_.panel;
  if (begin == 0 && end == values_.rows) return {begin, end};
  // A weight of 0 does not cancel a value that is not finite, so such a head skips nothing.
  if (!finite_values_) finite_values_ = scores_.all_finite(vectors_of(values_), values_.dtype);
  return *finite_values_ ? Range{begin, end} : Range{0, values_.rows};
}

void Head::attend_block(const Matrix& queries, size_t first, const Scoring& scoring,
                        const Matrix& y) {
  const size_t rows = std::min(kBlockQueries, queries.rows - first);
  const Range keys = range_of(scoring, first, first + rows - 1);
  score(queries.block(first, 0, rows, queries.columns), keys);
  float factors[kBlockQueries];
  for (size_t row = 0; row < rows; ++row) {
    fetch_row(y, first + row);
    fetch_row(queries, first + row + kBlockQueries);
    for (const Matrix& matrix : upcoming_) fetch_row(matrix, first + row);
    factors[row] = weigh(scoring, first + row, row, keys);
  }
  blend(factors, keys, y.block(first, 0, rows, y.columns));
}

void Head::multiply(Tile tile, size_t rows, size_t columns, const void* upcoming) const {
  const size_t height = tile_height(rows);
  tile.upcoming = upcoming;
  tile.upcoming_step = tiles_.panel * kStepBytes / kBlockTiles;
  for (size_t row = 0; row < rows; row += height) {
    tiles_.get(layout_.arithmetic, std::min(height, rows - row), columns)(tile);
    tile.a = static_cast<const std::byte*>(tile.a) + (height * tile.a_stride);
    tile.sums = static_cast<float*>(tile.sums) + (height * tile.sums_stride);
    tile.upcoming =
        static_cast<const std::byte*>(tile.upcoming) + (tile.steps * tile.upcoming_step);
  }
}

void Head::score(const Matrix& queries, Range keys) {
  Tile tile;
  tile.a = queries.data;
  tile.a_stride = queries.row_stride * kStepBytes / elements_per_step(layout_.arithmetic);
  tile.steps = layout_.key_steps;
  tile.sums_stride = layout_.score_stride;
  for (size_t key = keys.begin; key < keys.end; key += tiles_.panel) {
    const float* panel = at<float>(layout_.keys) + (key * layout_.key_steps);
    tile.b = panel;
    tile.sums = at<float>(layout_.scores) + key;
    multiply(tile, queries.rows, std::min(tiles_.panel, keys.end - key),
             panel + (tiles_.panel * layout_.key_steps));
  }
}

void Head::blend(const float* factors, Range keys, const Matrix& y) {
  const size_t per_step = elements_per_step(layout_.arithmetic);
  const size_t width = tiles_.panel;
  const size_t panel_units = width * layout_.padded_keys / per_step;
  alignas(kCacheLine) float sums[kBlockQueries * kMaxPanel];
  alignas(kCacheLine) float more[kBlockQueries * kMaxPanel];
  Tile tile;
  tile.a_stride = layout_.score_stride * kStepBytes / per_step;
  tile.sums_stride = width;
  const float* panel = at<float>(layout_.values);
  for (size_t column = 0; column < y.columns; column += width, panel += panel_units) {
    const size_t columns = std::min(width, y.columns - column);
    const float* next = column + width < y.columns ? panel + panel_units : at<float>(layout_.keys);
    for (size_t key = keys.begin; key == keys.begin || key < keys.end; key += kKeysInASum) {
      const size_t step = key / per_step;
      tile.a = at<std::byte>(layout_.weights + (step * kStepBytes));
      tile.b = panel + (step * width);
      tile.steps = ceil_div(std::min(kKeysInASum, keys.end - key), per_step);
      tile.sums = key == keys.begin ? sums : more;
      multiply(tile, y.rows, columns, next + (step * width));
      for (size_t row = 0; key != keys.begin && row < y.rows; ++row) {
        for (size_t i = row * width; i < (row * width) + columns; ++i) sums[i] += more[i];
      }
    }
    scores_.store_scaled({sums, y.rows, columns, width}, factors, row_of(y, 0, column),
                         y.row_stride, y.dtype);
  }
}

float Head::weigh(const Scoring& scoring, size_t query, size_t slot, Range keys) {
  const size_t weight_bytes = kStepBytes / elements_per_step(layout_.arithmetic);
  const size_t start = (slot * layout_.score_stride) + keys.begin;
  const auto within = [&](size_t key) { return std::max(key, keys.begin) - keys.begin; };
  ScoreRow row;
  row.scores = at<float>(layout_.scores) + start;
  row.count = within(keys.end);
  row.first = within(first_key(scoring, query));
  row.last = within(last_key(scoring, query));
  row.scale = scoring.scale;
  row.softcap = scoring.softcap;
  row.weights = at<std::byte>(layout_.weights) + (start * weight_bytes);
  row.dtype = keys_.dtype;
  if (const float* bias = mask_row(scoring, 0, query)) {
    row.bias = bias + keys.begin;
    if (scoring.mask.dtype == DType::boolean)
      scores_.drop(row.bias, -INFINITY, row.last, row.scores);
  }
  if (const float* kept = mask_row(scoring, 1, query)) {
    const float dropped = scoring.product_mask.dtype == DType::boolean ? -INFINITY : 0;
    scores_.drop(kept + keys.begin, dropped, row.last, row.scores);
  }
  const float total = scores_.weigh(row).total;
  if (total > 0) return 1 / total;
  if (total == 0) return scoring.nan_if_hidden && keys_.rows > 0 ? NAN : 0;
  if (!scoring.zero_if_nan) return NAN;
  std::memset(row.weights, 0, round_up(row.count, tiles_.lanes) * weight_bytes);
  return 0;
}

const float* Head::mask_row(const Scoring& scoring, size_t which, size_t query) {
  const Matrix& mask = which == 0 ? scoring.mask : scoring.product_mask;
  if (mask.data == nullptr) return nullptr;
  const int64_t* places = scoring.places;
  const Matrix row =
      mask.block(places != nullptr ? places[scoring.position + query] : query, 0, 1, scoring.limit);
  if (row.dtype == DType::f32 && row.column_stride == 1 && places == nullptr)
    return static_cast<const float*>(row.data);
  auto* bias = at<float>(layout_.masks[which]);
  if (std::exchange(converted_[which], row.data) == row.data) return bias;
  if (places != nullptr) {
    pick_biases(row, places, bias);
  } else if (row.dtype != DType::boolean) {
    blocks_.gather(row, bias, 0);
  } else if (row.column_stride == 1) {
    scores_.bias_of(static_cast<const uint8_t*>(row.data), row.columns, bias);
  } else {
    float only = 0;
    scores_.bias_of(static_cast<const uint8_t*>(row.data), 1, &only);
    std::fill_n(bias, row.columns, only);
  }
  return bias;
}

}  // namespace backplane::cpu
