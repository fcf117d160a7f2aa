// Exact 8-bit products at the speed of 16-bit sums, for AVX2 without VNNI.
//
// vpmaddubsw multiplies bytes and adds each pair of products into 16 bits, where they can saturate,
// and widening those sums costs as much again. But the weights are known. If the positive ones that
// meet in a lane come to at most 128, and the negative ones too, then no input can overflow it. So
// a tile adds up a whole run of steps before it widens, and the few weights that are too large for
// their run are taken out, and multiplied afterwards.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace backplane::cpu {

/// One step of an AVX2 panel, as the pairs of i8 that meet in each 16-bit lane.
struct alignas(32) PairStep : std::array<int16_t, 32> {};

/// How one panel is multiplied.
struct Runs {
  /// Weights that were taken out of a step.
  struct Spill {
    PairStep weights;
    size_t step;
  };

  /// Steps in a run.
  size_t length = 1;
  std::vector<Spill> spills;
  /// Where runs are of one step, a spill fills one of the step's two vectors. So many, which come
  /// first, fill the first.
  size_t first_spills = 0;

  std::span<const Spill> spills_of_vector(size_t vector) const {
    return vector == 0 ? std::span(spills).first(first_spills)
                       : std::span(spills).subspan(first_spills);
  }

  /// Roughly the cycles that a tile takes over a panel of so many steps.
  size_t cycles(size_t steps) const;
};

/// For comparison with Runs::cycles: the same four rows of weights in int16 arithmetic.
constexpr size_t kCyclesOfTwoInt16Steps = 14;

/// Chooses the length that is quickest, and moves the weights that do not fit it into spills.
Runs cut_into_runs(std::span<PairStep> panel);

}  // namespace backplane::cpu
