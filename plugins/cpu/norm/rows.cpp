#include "norm/rows.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "norm/rows.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr float kLowest = -std::numeric_limits<float>::infinity();
/// A running f32 sum takes at most this many terms, and is then added to a total in f64.
constexpr size_t kLongestChain = 256;

/// Sums exp(x - largest). The ones from the largest elements are counted apart, since they would
/// swamp the small terms that a logarithm near zero depends on.
struct Powers {
  HWY_INLINE explicit Powers(Floats maximum)
      : largest(maximum), smaller(splat(0)), ties(splat(0)) {}

  HWY_INLINE Floats add(Floats x, hn::Mask<FloatTag> lanes) {
    const Floats power = exp_below(x, largest);
    const auto tied = hn::Eq(x, largest);
    smaller = hn::MaskedAddOr(smaller, hn::AndNot(tied, lanes), smaller, power);
    ties = hn::MaskedAddOr(ties, hn::And(tied, lanes), ties, power);
    return power;
  }

  Floats largest;
  Floats smaller;
  Floats ties;
};

/// A sum in f64 for each lane.
class LaneTotals {
 public:
  HWY_INLINE explicit LaneTotals(Floats first) { add(first); }

  HWY_INLINE void add(Floats x) {
    float lanes[kLanes];
    store(x, lanes);
    for (size_t i = 0; i < kLanes; ++i) totals_[i] += lanes[i];
  }

  HWY_INLINE Floats rounded() const {
    float lanes[kLanes];
    for (size_t i = 0; i < kLanes; ++i) lanes[i] = static_cast<float>(totals_[i]);
    return load(lanes);
  }

 private:
  double totals_[kLanes] = {};
};

/// The sum of `term(x)` over a part of a row, in four chains that hide the latency of addition.
template <class Term>
HWY_INLINE float sum_of_part(const float* x, size_t width, const Term& term) {
  Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
  size_t i = 0;
  for (; i + (4 * kLanes) <= width; i += 4 * kLanes) {
    HWY_UNROLL(4)
    for (size_t v = 0; v < 4; ++v) sums[v] = hn::Add(sums[v], term(load(x + i + (v * kLanes))));
  }
  for (; i < width; i += kLanes) {
    const Floats last = term(load(x + i, width - i));
    sums[0] = hn::Add(sums[0], hn::IfThenElseZero(hn::FirstN(kF32, width - i), last));
  }
  return hn::ReduceSum(kF32, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

template <class Term>
HWY_INLINE float sum_of(const float* x, size_t width, const Term& term) {
  constexpr size_t kPart = 4 * kLongestChain * kLanes;
  if (width <= kPart) return sum_of_part(x, width, term);
  double total = 0;
  for (size_t i = 0; i < width; i += kPart) {
    total += sum_of_part(x + i, std::min(kPart, width - i), term);
  }
  return static_cast<float>(total);
}

void softmax_rows(const float* x, float* y, size_t rows, size_t width, bool logarithm) {
  for (size_t row = 0; row < rows; ++row, x += width, y += width) {
    Floats largest = splat(kLowest);
    for_each_vector(width, [&](size_t i, size_t lanes) CPU_INLINE {
      largest =
          hn::IfThenElse(hn::FirstN(kF32, lanes), hn::Max(largest, load(x + i, lanes)), largest);
    });
    largest = hn::MaxOfLanes(kF32, largest);
    double smaller = 0;
    double ties = -1;
    for (size_t first = 0; first < width; first += kLongestChain * kLanes) {
      Powers powers(largest);
      const size_t count = std::min(kLongestChain * kLanes, width - first);
      for_each_vector(count, [&](size_t i, size_t lanes) CPU_INLINE {
        const Floats value = load(x + first + i, lanes);
        const Floats power = powers.add(value, hn::FirstN(kF32, lanes));
        store(logarithm ? hn::Sub(value, largest) : power, y + first + i, lanes);
      });
      smaller += hn::ReduceSum(kF32, powers.smaller);
      ties += hn::ReduceSum(kF32, powers.ties);
    }
    const auto excess = static_cast<float>(smaller + ties);
    const Floats factor = splat(logarithm ? 1 : 1 / (1 + excess));
    const Floats shift = splat(logarithm ? std::log1p(excess) : 0);
    for_each_vector(width, [&](size_t i, size_t lanes) CPU_INLINE {
      store(hn::MulSub(load(y + i, lanes), factor, shift), y + i, lanes);
    });
  }
}

void softmax_columns(const float* x, float* y, size_t height, size_t stride, size_t columns,
                     bool logarithm) {
  for (size_t column = 0; column < columns; column += kLanes) {
    const size_t lanes = columns - column;
    const size_t end = column + (height * stride);
    Floats largest = splat(kLowest);
    for (size_t i = column; i < end; i += stride) largest = hn::Max(largest, load(x + i, lanes));
    const auto sum_part = [&](size_t first) CPU_INLINE {
      Powers powers(largest);
      for (size_t i = first; i < std::min(end, first + (kLongestChain * stride)); i += stride) {
        const Floats value = load(x + i, lanes);
        const Floats power = powers.add(value, hn::FirstN(kF32, kLanes));
        store(logarithm ? hn::Sub(value, largest) : power, y + i, lanes);
      }
      return powers;
    };
    Powers whole = sum_part(column);
    if (height > kLongestChain) {
      LaneTotals smaller(whole.smaller);
      LaneTotals ties(whole.ties);
      for (size_t row = kLongestChain; row < height; row += kLongestChain) {
        const Powers part = sum_part(column + (row * stride));
        smaller.add(part.smaller);
        ties.add(part.ties);
      }
      whole.smaller = smaller.rounded();
      whole.ties = ties.rounded();
    }
    const Floats excess = hn::Add(whole.smaller, hn::Sub(whole.ties, splat(1)));
    float shifts[kLanes] = {};
    if (logarithm) {
      store(excess, shifts);
      for (float& shift : shifts) shift = std::log1p(shift);
    }
    const Floats factor = logarithm ? splat(1) : hn::Div(splat(1), hn::Add(excess, splat(1)));
    for (size_t i = column; i < end; i += stride) {
      store(hn::MulSub(load(y + i, lanes), factor, load(shifts)), y + i, lanes);
    }
  }
}

void normalize_rows(const RowNorm& norm, size_t begin, size_t end) {
  const size_t width = norm.width;
  const float* scale = norm.scale;
  const float* bias = norm.bias;
  const auto count = static_cast<float>(width);
  for (size_t row = begin; row < end; ++row) {
    const float* x = norm.x + (row * width);
    float* y = norm.y + (row * width);
    const float mean =
        norm.centred ? sum_of(x, width, [](Floats v) CPU_INLINE { return v; }) / count : 0;
    const float squares = sum_of(x, width, [mean](Floats v) CPU_INLINE {
      const Floats deviation = hn::Sub(v, splat(mean));
      return hn::Mul(deviation, deviation);
    });
    const float inverse = 1 / std::sqrt((squares / count) + norm.epsilon);
    for_each_vector(width, [=](size_t i, size_t lanes) CPU_INLINE {
      const Floats unit = hn::Mul(hn::Sub(load(x + i, lanes), splat(mean)), splat(inverse));
      const Floats shift = bias != nullptr ? load(bias + i, lanes) : splat(0);
      store(hn::MulAdd(unit, load(scale + i, lanes), shift), y + i, lanes);
    });
    if (norm.mean != nullptr) norm.mean[row] = mean;
    if (norm.inverse_stddev != nullptr) norm.inverse_stddev[row] = inverse;
  }
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

void softmax_rows(const Machine& machine, const float* x, float* y, size_t rows, size_t width,
                  bool logarithm) {
  CPU_DISPATCH(machine, softmax_rows)(x, y, rows, width, logarithm);
}

void softmax_columns(const Machine& machine, const float* x, float* y, size_t height, size_t stride,
                     size_t columns, bool logarithm) {
  CPU_DISPATCH(machine, softmax_columns)(x, y, height, stride, columns, logarithm);
}

void normalize_rows(const Machine& machine, const RowNorm& norm, size_t begin, size_t end) {
  CPU_DISPATCH(machine, normalize_rows)(norm, begin, end);
}

}  // namespace backplane::cpu
#endif
