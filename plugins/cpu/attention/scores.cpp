#include "attention/scores.hpp"

#include <algorithm>
#include <limits>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "attention/scores.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr float kMasked = -std::numeric_limits<float>::infinity();

/// Scales, caps and masks the scores of [begin, row.last) in place, and returns their maximum.
HWY_INLINE Floats adjust(const ScoreRow& row, size_t begin) {
  float* const scores = row.scores;
  const float* const bias = row.bias;
  const size_t first = row.first;
  const size_t last = row.last;
  Floats scale = splat(row.scale);
  if (row.softcap != 0) {
    for (size_t i = begin; i < last; i += kLanes) {
      store(tanh(hn::Mul(load(scores + i), splat(row.scale / row.softcap))), scores + i);
    }
    scale = splat(row.softcap);
  }
  const auto adjusted = [=](size_t i, size_t lanes) CPU_INLINE {
    return hn::MulAdd(load(scores + i), scale, bias != nullptr ? load(bias + i, lanes) : splat(0));
  };
  Floats largest = splat(kMasked);
  size_t i = begin;
  for (; begin == first && i + (4 * kLanes) <= last; i += 4 * kLanes) {
    const Quad x = {adjusted(i, kLanes), adjusted(i + kLanes, kLanes),
                    adjusted(i + (2 * kLanes), kLanes), adjusted(i + (3 * kLanes), kLanes)};
    store(x, scores + i);
    largest = hn::Max(largest, hn::Max(hn::Max(x.a, x.b), hn::Max(x.c, x.d)));
  }
  for (; i < last; i += kLanes) {
    Floats x = adjusted(i, last - i);
    if (HWY_UNLIKELY(i < first)) x = hn::IfThenElse(hn::FirstN(kF32, first - i), splat(kMasked), x);
    if (last - i < kLanes) x = hn::IfThenElse(hn::FirstN(kF32, last - i), x, splat(kMasked));
    store(x, scores + i);
    largest = hn::Max(largest, x);
  }
  return hn::MaxOfLanes(kF32, largest);
}

template <class Weight>
float weigh_as(const ScoreRow& row) {
  auto* const weights = static_cast<Weight*>(row.weights);
  const float* const scores = row.scores;
  const size_t count = row.count;
  const size_t end = row.first < row.last ? row.last : 0;
  const size_t begin = std::min(row.first, end) / kLanes * kLanes;
  // A finite shift leaves a wholly masked row with weights of zero, not NaN.
  const Floats shift = at_least(adjust(row, begin), std::numeric_limits<float>::lowest());
  Floats sum = splat(0);
  size_t i = 0;
  for (; i < begin; i += kLanes) store(splat(0), weights + i);
  for (; i + (3 * kLanes) < end; i += 4 * kLanes) {
    const Quad powers = exp_below(load_quad(scores + i), shift);
    sum = hn::Add(sum, hn::Add(hn::Add(powers.a, powers.b), hn::Add(powers.c, powers.d)));
    store(powers, weights + i);
  }
  for (; i < end; i += kLanes) {
    const Floats power = exp_below(load(scores + i), shift);
    sum = hn::Add(sum, power);
    store(power, weights + i);
  }
  for (; i < count; i += kLanes) store(splat(0), weights + i);
  const float total = hn::ReduceSum(kF32, sum);
  return total == 0 ? 0 : 1 / total;
}

float weigh(const ScoreRow& row) {
  return row.dtype == DType::bf16 ? weigh_as<FastBf16>(row) : weigh_as<float>(row);
}

void bias_of(const uint8_t* mask, size_t count, float* bias) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto hidden = hn::Eq(hn::PromoteTo(kI32, hn::LoadU(bytes, mask + i)), hn::Zero(kI32));
    store(hn::IfThenElseZero(hn::RebindMask(kF32, hidden), splat(kMasked)), bias + i);
  }
  for (; i < count; ++i) bias[i] = mask[i] != 0 ? 0 : kMasked;
}

template <class T>
void store_scaled_as(const Vectors& x, const float* factors, T* y, size_t stride) {
  for_each_vector(x.size, [=](size_t i, size_t lanes) CPU_INLINE {
    for (size_t row = 0; row < x.count; ++row) {
      const Floats factor = splat(factors[row]);
      const Floats scaled = hn::Mul(load(x.data + (row * x.stride) + i), factor);
      store(hn::IfThenZeroElse(hn::Eq(factor, splat(0)), scaled), y + (row * stride) + i, lanes);
    }
  });
}

void store_scaled(const Vectors& x, const float* factors, void* y, size_t stride, DType dtype) {
  dtype == DType::bf16 ? store_scaled_as(x, factors, static_cast<FastBf16*>(y), stride)
                       : store_scaled_as(x, factors, static_cast<float*>(y), stride);
}

template <size_t kKeys>
HWY_INLINE void dot_some(const float* query, const Vectors& keys, size_t first, float* scores) {
  const float* const key = keys.data + (first * keys.stride);
  Floats sums[kKeys];
  repeat<kKeys>([&](size_t k) CPU_INLINE { sums[k] = splat(0); });
  for_each_vector(keys.size, [&](size_t i, size_t lanes) CPU_INLINE {
    const Floats part = load(query + i, lanes);
    repeat<kKeys>([&](size_t k) CPU_INLINE {
      sums[k] = hn::MulAdd(part, load(key + (k * keys.stride) + i, lanes), sums[k]);
    });
  });
  repeat<kKeys>([&](size_t k) CPU_INLINE { scores[first + k] = hn::ReduceSum(kF32, sums[k]); });
}

void dot_each(const float* query, const Vectors& keys, float* scores) {
  constexpr size_t kTogether = 4;
  size_t index = 0;
  for (; index + kTogether <= keys.count; index += kTogether)
    dot_some<kTogether>(query, keys, index, scores);
  for (; index < keys.count; ++index) dot_some<1>(query, keys, index, scores);
}

void blend(const float* weights, const Vectors& values, float factor, float* y) {
  const size_t count = factor == 0 ? 0 : values.count;
  size_t i = 0;
  for (; i + (4 * kLanes) <= values.size; i += 4 * kLanes) {
    Floats sums[4] = {splat(0), splat(0), splat(0), splat(0)};
    for (size_t index = 0; index < count; ++index) {
      const float* value = values.data + (index * values.stride) + i;
      HWY_UNROLL(4)
      for (size_t v = 0; v < 4; ++v) {
        sums[v] = hn::MulAdd(splat(weights[index]), load(value + (v * kLanes)), sums[v]);
      }
    }
    HWY_UNROLL(4)
    for (size_t v = 0; v < 4; ++v) store(hn::Mul(sums[v], splat(factor)), y + i + (v * kLanes));
  }
  for (; i < values.size; i += kLanes) {
    Floats sum = splat(0);
    for (size_t index = 0; index < count; ++index) {
      const Floats value = load(values.data + (index * values.stride) + i, values.size - i);
      sum = hn::MulAdd(splat(weights[index]), value, sum);
    }
    store(hn::Mul(sum, splat(factor)), y + i, values.size - i);
  }
}

const ScoreOps& score_ops() {
  static constexpr ScoreOps kOps = {weigh, bias_of, store_scaled, dot_each, blend};
  return kOps;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

HWY_EXPORT(score_ops);

const ScoreOps& score_ops(const Machine& machine) { return CPU_DISPATCH(machine, score_ops)(); }

}  // namespace backplane::cpu
#endif
