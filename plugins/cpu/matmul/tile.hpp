// The innermost loop of every matrix product: a few rows of A times a panel of B, in registers.
#pragma once

#include <array>

#include "base/machine.hpp"
#include "matmul/runs.hpp"

namespace backplane::cpu {

/// What is multiplied. Each step of a product takes 32 bits from a row of A and from a column of
/// B, and adds their dot product to a 32-bit sum.
enum class Arithmetic {
  f32,
  int16,      ///< Pairs: exact 8-bit products without byte_dots.
  bf16,       ///< Pairs, summed in f32. Needs AVX512-BF16.
  int8,       ///< Four u8 of A by four i8 of B, or u8 unless kDotsMixSigns. Needs byte_dots.
  int8_runs,  ///< The same on plain AVX2: see runs.hpp.
};

constexpr size_t kStepBytes = 4;
constexpr size_t kTileRows = 6;
/// The widest panel of any machine, in columns.
constexpr size_t kMaxPanel = 64;

/// The width of a panel in vectors: as many as leave a register for each sum of a tile.
constexpr size_t panel_vectors(size_t registers) { return registers >= 32 ? 4 : 2; }

constexpr size_t elements_per_step(Arithmetic arithmetic) {
  return arithmetic == Arithmetic::f32 ? 1 : arithmetic >= Arithmetic::int8 ? 4 : 2;
}
constexpr bool is_integer(Arithmetic arithmetic) {
  return arithmetic >= Arithmetic::int8 || arithmetic == Arithmetic::int16;
}

struct Tile {
  const void* a = nullptr;
  size_t a_stride = 0;      ///< In bytes.
  const void* b = nullptr;  ///< [steps][panel] units of 32 bits.
  size_t steps = 0;
  const Runs* runs = nullptr;        ///< For int8_runs, which takes whole panels and dense sums.
  const Squares* squares = nullptr;  ///< Of these rows, if the runs have limits.
  void* sums = nullptr;              ///< f32 or i32. Whole vectors are written.
  size_t sums_stride = 0;            ///< In elements.
  bool accumulate = false;
  /// Memory to fetch into the cache meanwhile, and how many bytes of it for each step.
  const void* upcoming = nullptr;
  size_t upcoming_step = 0;
};

struct TileKernels {
  using Kernel = void (*)(const Tile&);

  size_t lanes;
  size_t panel;  ///< The width of a panel of B, in columns.
  std::array<std::array<std::array<Kernel, 4>, kTileRows>, 5> table;
  /// Sets each segment's Squares to the most of any of the tile's rows. Null without int8_runs.
  void (*measure)(const Tile& tile, size_t rows, Squares* squares);

  /// For 1 to kTileRows rows, and 1 to `panel` columns.
  Kernel get(Arithmetic arithmetic, size_t rows, size_t columns) const {
    const size_t vectors = columns == panel ? 4 : ceil_div(columns, lanes);
    return table[static_cast<size_t>(arithmetic)][rows - 1][vectors - 1];
  }
};

const TileKernels& tile_kernels(const Machine& machine);

}  // namespace backplane::cpu
