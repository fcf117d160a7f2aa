#include "matmul/runs.hpp"

#include <algorithm>

#include "base/machine.hpp"

namespace backplane::cpu {
namespace {

constexpr size_t kLanes = PairStep().size();
/// 255 times this fits 16 bits.
constexpr int kHeaviest = 128;

int16_t first_of(int16_t pair) { return static_cast<int8_t>(pair); }
int16_t second_of(int16_t pair) { return static_cast<int16_t>(pair >> 8); }

size_t cycles_of(size_t steps, size_t length, size_t spills) {
  constexpr size_t kStep = 6;
  constexpr size_t kWidening = 7;
  constexpr size_t kSpill = 14;
  constexpr size_t kSingleStep = 10;
  constexpr size_t kSingleSpill = 5;
  if (length == 1) return (steps * kSingleStep) + (spills * kSingleSpill);
  return (steps * kStep) + (ceil_div(steps, length) * kWidening) + (spills * kSpill);
}

/// For each lane, the sum of a run's positive weights and the size of that of its negative ones.
struct Loads {
  explicit Loads(std::span<const PairStep> run) {
    for (const PairStep& step : run) {
      for (size_t lane = 0; lane < kLanes; ++lane) {
        const int16_t first = first_of(step[lane]);
        const int16_t second = second_of(step[lane]);
        up[lane] += std::max<int16_t>(first, 0) + std::max<int16_t>(second, 0);
        down[lane] -= std::min<int16_t>(first, 0) + std::min<int16_t>(second, 0);
      }
    }
  }

  bool overflows(size_t lane) const { return std::max(up[lane], down[lane]) > kHeaviest; }
  size_t overflowing() const {
    int16_t count = 0;
    for (size_t lane = 0; lane < kLanes; ++lane) count += overflows(lane) ? 1 : 0;
    return count;
  }

  std::array<int16_t, kLanes> up{};
  std::array<int16_t, kLanes> down{};
};

std::span<PairStep> run_at(std::span<PairStep> panel, size_t step, size_t length) {
  return panel.subspan(step, std::min(length, panel.size() - step));
}

size_t quickest_length(std::span<PairStep> panel) {
  size_t best = 0;
  size_t fewest = SIZE_MAX;
  size_t previous = SIZE_MAX;
  for (const size_t length : {1, 2, 3, 4, 6, 8, 12, 16}) {
    size_t spills = 0;
    for (size_t step = 0; step < panel.size(); step += length) {
      spills += Loads(run_at(panel, step, length)).overflowing();
    }
    const size_t cycles = cycles_of(panel.size(), length, spills);
    if (cycles >= previous && length > 2) break;
    previous = cycles;
    if (cycles >= fewest) continue;
    best = length;
    fewest = cycles;
  }
  return best;
}

/// Takes out the lane's largest weight of one sign. The same half of every pair in its step, or in
/// its `width` lanes of that, goes with it, which costs no more, and cannot overflow alone.
Runs::Spill spill_largest(std::span<PairStep> run, size_t lane, int sign, size_t width) {
  Runs::Spill spill{};
  int largest = 0;
  int half = 0;
  for (size_t step = 0; step < run.size(); ++step) {
    const int first = sign * first_of(run[step][lane]);
    const int second = sign * second_of(run[step][lane]);
    if (std::max(first, second) <= largest) continue;
    largest = std::max(first, second);
    half = first > second ? UINT8_MAX : ~UINT8_MAX;
    spill.step = step;
  }
  for (size_t i = lane / width * width; i < round_up(lane + 1, width); ++i) {
    spill.weights[i] = static_cast<int16_t>(run[spill.step][i] & half);
    run[spill.step][i] ^= spill.weights[i];
  }
  return spill;
}

/// For each lane, the sums of the squares of its positive weights, and then of its negative ones.
using Energies = std::array<int32_t, 2 * kLanes>;

void add_energies(const PairStep& step, Energies& sums) {
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const int16_t first = first_of(step[lane]);
    const int16_t second = second_of(step[lane]);
    const auto squares = [](int16_t a, int16_t b) {
      return static_cast<uint16_t>((a * a) + (b * b));
    };
    sums[lane] += squares(std::max<int16_t>(first, 0), std::max<int16_t>(second, 0));
    sums[kLanes + lane] += squares(std::min<int16_t>(first, 0), std::min<int16_t>(second, 0));
  }
}

void set_limit(const Energies& sums, size_t run, Squares& limits) {
  std::array<int32_t, 8> most{};
  for (size_t i = 0; i < sums.size(); i += most.size()) {
    for (size_t j = 0; j < most.size(); ++j) most[j] = std::max(most[j], sums[i + j]);
  }
  for (const size_t half : {0, 1}) {
    const int32_t energy =
        std::max({1, most[half], most[half + 2], most[half + 4], most[half + 6]});
    limits[(2 * run) + half] = std::min(INT16_MAX * INT16_MAX / (4 * energy), UINT16_MAX - 1);
  }
}

Squares limits_of(std::span<const PairStep> segment) {
  Squares limits{};
  Energies four{};
  Energies eight{};
  for (size_t first = 0; first < kSegmentSteps; first += 2) {
    Energies two{};
    for (size_t step = first; step < std::min(first + 2, segment.size()); ++step) {
      add_energies(segment[step], two);
    }
    set_limit(two, first, limits);
    for (size_t i = 0; i < two.size(); ++i) four[i] += two[i];
    for (size_t i = 0; i < two.size(); ++i) eight[i] += two[i];
    if (first % 4 == 2) set_limit(std::exchange(four, {}), first - 1, limits);
  }
  set_limit(eight, 3, limits);
  return limits;
}

}  // namespace

Runs limit_runs(std::span<const PairStep> panel) {
  Runs runs;
  for (size_t step = 0; step < panel.size(); step += kSegmentSteps) {
    runs.limits.push_back(limits_of(panel.subspan(step)));
  }
  return runs;
}

size_t Runs::cycles(size_t steps) const { return cycles_of(steps, length, spills.size()); }

Runs cut_into_runs(std::span<PairStep> panel) {
  Runs runs;
  runs.length = quickest_length(panel);
  const size_t width = runs.length == 1 ? kLanes / 2 : kLanes;
  std::vector<Runs::Spill> later;
  for (size_t step = 0; step < panel.size(); step += runs.length) {
    const std::span<PairStep> run = run_at(panel, step, runs.length);
    for (Loads loads(run); loads.overflowing() != 0; loads = Loads(run)) {
      size_t lane = 0;
      while (!loads.overflows(lane)) ++lane;
      std::vector<Runs::Spill>& list = lane < width ? runs.spills : later;
      list.push_back(spill_largest(run, lane, loads.up[lane] > kHeaviest ? 1 : -1, width));
      list.back().step += step;
    }
  }
  runs.first_spills = runs.spills.size();
  runs.spills.insert(runs.spills.end(), later.begin(), later.end());
  return runs;
}

}  // namespace backplane::cpu
