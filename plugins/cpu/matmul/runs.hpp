// Exact 8-bit products at the speed of 16-bit sums, for AVX2 without VNNI.
//
// vpmaddubsw multiplies bytes and adds each pair of products into 16 bits, where they can saturate,
// and widening those sums costs as much again. But the weights are known. If the positive ones that
// meet in a lane come to at most 128, and the negative ones too, then no input can overflow it. So
// a tile adds up a whole run of steps before it widens, and the few weights that are too large for
// their run are taken out, and multiplied afterwards.
//
// That assumes the worst of the input, and weights that fill their range leave no room for a run.
// But after a Relu most codes are small, and a lane's sum is at most the product of two lengths: of
// its inputs, and of its weights of one sign. So for such inputs the weights stay whole, and each
// tile takes the longest run that its own rows allow.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

namespace backplane::cpu {

/// One step of an AVX2 panel, as the pairs of i8 that meet in each 16-bit lane.
struct alignas(32) PairStep : std::array<int16_t, 32> {};

/// The steps that one `Squares` describes.
constexpr size_t kSegmentSteps = 8;

/// For the runs of a segment, a quarter of the sum of the squares of the codes that meet in a lane:
/// [run][the lane's half of a step]. Runs 0, 2, 4 and 6 are the two steps from that one, 1 and 5
/// the four from the one before, and 3 and 7 the whole segment. UINT16_MAX stands for any larger
/// sum.
struct alignas(32) Squares : std::array<uint16_t, 2 * kSegmentSteps> {};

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
  /// If not empty, the input decides instead. For each segment, the most that cannot overflow.
  std::vector<Squares> limits;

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
/// Leaves the lengths to the input.
Runs limit_runs(std::span<const PairStep> panel);

}  // namespace backplane::cpu
