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

void rotate(const float* x, size_t size, const Angles& angles, float* y) {
  const size_t pairs = angles.pairs;
  for (size_t i = 0; angles.interleaved && i < pairs; ++i) {
    const float real = x[2 * i];
    const float imaginary = x[(2 * i) + 1];
    y[2 * i] = (angles.cos[i] * real) - (angles.sin[i] * imaginary);
    y[(2 * i) + 1] = (angles.sin[i] * real) + (angles.cos[i] * imaginary);
  }
  for_each_vector(angles.interleaved ? 0 : pairs, [&](size_t i, size_t lanes) CPU_INLINE {
    const Floats real = load(x + i, lanes);
    const Floats imaginary = load(x + pairs + i, lanes);
    const Floats cos = load(angles.cos + i, lanes);
    const Floats sin = load(angles.sin + i, lanes);
    store(hn::MulSub(cos, real, hn::Mul(sin, imaginary)), y + i, lanes);
    store(hn::MulAdd(sin, real, hn::Mul(cos, imaginary)), y + pairs + i, lanes);
  });
  if (x != y) std::copy(x + (2 * pairs), x + size, y + (2 * pairs));
}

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
Softmax weigh_as(const ScoreRow& row) {
  auto* const weights = static_cast<Weight*>(row.weights);
  const float* const scores = row.scores;
  const size_t count = row.count;
  const size_t end = row.first < row.last ? row.last : 0;
  const size_t begin = std::min(row.first, end) / kLanes * kLanes;
  // A finite shift leaves a wholly masked row with weights of zero, not NaN.
  const Floats shift = at_least(adjust(row, begin), std::numeric_limits<float>::lowest());
  double total = 0;
  size_t i = 0;
  for (; i < begin; i += kLanes) store(splat(0), weights + i);
  while (i < end) {
    const size_t stop = std::min(end, i + kKeysInASum);
    Floats sum = splat(0);
    for (; i + (3 * kLanes) < stop; i += 4 * kLanes) {
      const Quad powers = exp_below(load_quad(scores + i), shift);
      sum = hn::Add(sum, hn::Add(hn::Add(powers.a, powers.b), hn::Add(powers.c, powers.d)));
      store(powers, weights + i);
    }
    for (; i < stop; i += kLanes) {
      const Floats power = exp_below(load(scores + i), shift);
      sum = hn::Add(sum, power);
      store(power, weights + i);
    }
    total += hn::ReduceSum(kF32, sum);
  }
  for (; i < count; i += kLanes) store(splat(0), weights + i);
  return {hn::GetLane(shift), static_cast<float>(total)};
}

Softmax weigh(const ScoreRow& row) {
  return row.dtype == DType::bf16 ? weigh_as<FastBf16>(row) : weigh_as<float>(row);
}

void drop(const float* marks, float dropped, size_t count, float* scores) {
  for_each_vector(count, [=](size_t i, size_t lanes) CPU_INLINE {
    const auto drops = hn::Eq(load(marks + i, lanes), splat(dropped));
    store(hn::IfThenZeroElse(drops, load(scores + i)), scores + i);
  });
}

template <class T>
bool all_finite_as(const Vectors& x) {
  auto finite = hn::IsFinite(splat(0));
  for (size_t row = 0; row < x.count; ++row) {
    const T* elements = reinterpret_cast<const T*>(x.data) + (row * x.stride);
    for_each_vector(x.size, [&](size_t i, size_t lanes) CPU_INLINE {
      finite = hn::And(finite, hn::IsFinite(load(elements + i, lanes)));
    });
  }
  return hn::AllTrue(kF32, finite);
}

bool all_finite(const Vectors& x, DType dtype) {
  return dtype == DType::bf16 ? all_finite_as<hwy::bfloat16_t>(x) : all_finite_as<float>(x);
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
      const Floats scaled = hn::Mul(load(x.data + (row * x.stride) + i), splat(factors[row]));
      store(scaled, y + (row * stride) + i, lanes);
    }
  });
}

void store_scaled(const Vectors& x, const float* factors, void* y, size_t stride, DType dtype) {
  dtype == DType::bf16 ? store_scaled_as(x, factors, static_cast<FastBf16*>(y), stride)
                       : store_scaled_as(x, factors, static_cast<float*>(y), stride);
}

/// Queries share each load of a key or a value in groups of up to this many.
constexpr size_t kMostQueries = 3;
/// So that a group has a sum in each of 12 registers.
constexpr size_t kTogether = 4;

HWY_INLINE void fetch(const float* from, size_t count) {
  for (size_t i = 0; i < count; i += kCacheLine / sizeof(float)) __builtin_prefetch(from + i, 0, 2);
}

template <size_t kQueries, size_t kKeys>
HWY_INLINE void dot_some(const Vectors& queries, const Vectors& keys, size_t first, float* y,
                         size_t stride) {
  const float* const key = keys.data + (first * keys.stride);
  Floats sums[kQueries * kKeys];
  repeat<kQueries * kKeys>([&](size_t n) CPU_INLINE { sums[n] = splat(0); });
  for_each_vector(keys.size, [&](size_t i, size_t lanes) CPU_INLINE {
    Floats parts[kQueries];
    repeat<kQueries>([&](size_t q) CPU_INLINE {
      parts[q] = load(queries.data + (q * queries.stride) + i, lanes);
    });
    repeat<kKeys>([&](size_t k) CPU_INLINE {
      const Floats part = load(key + (k * keys.stride) + i, lanes);
      repeat<kQueries>([&](size_t q) CPU_INLINE {
        sums[(q * kKeys) + k] = hn::MulAdd(parts[q], part, sums[(q * kKeys) + k]);
      });
    });
  });
  repeat<kQueries * kKeys>([&](size_t n) CPU_INLINE {
    y[(n / kKeys * stride) + first + (n % kKeys)] = hn::ReduceSum(kF32, sums[n]);
  });
}

template <size_t kQueries>
void dot_group(const Vectors& queries, const Vectors& keys, const float* upcoming, float* y,
               size_t stride) {
  size_t index = 0;
  for (; index + kTogether <= keys.count; index += kTogether) {
    for (size_t k = 0; upcoming != nullptr && k < kTogether; ++k)
      fetch(upcoming + ((index + k) * keys.stride), keys.size);
    dot_some<kQueries, kTogether>(queries, keys, index, y, stride);
  }
  for (; index < keys.count; ++index) dot_some<kQueries, 1>(queries, keys, index, y, stride);
}

/// Adds to `kVectors` vectors of each row of `y`, from `column` on. Only a single one may be short.
template <size_t kQueries, size_t kVectors>
HWY_INLINE void blend_columns(const Vectors& weights, const Vectors& values, const float* upcoming,
                              size_t column, float* y, size_t stride) {
  const size_t lanes = kVectors == 1 ? values.size - column : kLanes;
  for (size_t begin = 0; begin < values.count; begin += kKeysInASum) {
    Floats sums[kQueries * kVectors];
    repeat<kQueries * kVectors>([&](size_t n) CPU_INLINE { sums[n] = splat(0); });
    for (size_t index = begin; index < std::min(values.count, begin + kKeysInASum); ++index) {
      const size_t at = (index * values.stride) + column;
      // In the order of their addresses, which memory serves fastest.
      if (upcoming != nullptr)
        fetch(upcoming + (column * values.count) + (index * kVectors * kLanes), kVectors * kLanes);
      Floats terms[kQueries];
      repeat<kQueries>([&](size_t q) CPU_INLINE {
        terms[q] = splat(weights.data[(q * weights.stride) + index]);
      });
      repeat<kVectors>([&](size_t v) CPU_INLINE {
        const Floats value = load(values.data + at + (v * kLanes), lanes);
        repeat<kQueries>([&](size_t q) CPU_INLINE {
          sums[(q * kVectors) + v] = hn::MulAdd(terms[q], value, sums[(q * kVectors) + v]);
        });
      });
    }
    repeat<kQueries * kVectors>([&](size_t n) CPU_INLINE {
      float* to = y + (n / kVectors * stride) + column + (n % kVectors * kLanes);
      store(hn::Add(sums[n], load(to, lanes)), to, lanes);
    });
  }
}

template <size_t kQueries>
void blend_group(const Vectors& weights, const Vectors& values, const float* upcoming, float* y,
                 size_t stride) {
  for (size_t q = 0; q < kQueries; ++q) std::fill_n(y + (q * stride), values.size, 0.0F);
  size_t i = 0;
  for (; i + (kTogether * kLanes) <= values.size; i += kTogether * kLanes)
    blend_columns<kQueries, kTogether>(weights, values, upcoming, i, y, stride);
  for (; i < values.size; i += kLanes)
    blend_columns<kQueries, 1>(weights, values, upcoming, i, y, stride);
}

using GroupKernel = void (*)(const Vectors&, const Vectors&, const float*, float*, size_t);

/// The kernels are for groups of 1 to kMostQueries rows.
template <GroupKernel... kKernels>
void in_groups(const Vectors& rows, const Vectors& cache, const float* upcoming, float* y,
               size_t stride) {
  constexpr GroupKernel kBySize[kMostQueries] = {kKernels...};
  const size_t groups = ceil_div(rows.count, kMostQueries);
  for (size_t group = 0; group < groups; ++group) {
    const size_t first = rows.count * group / groups;
    const size_t count = (rows.count * (group + 1) / groups) - first;
    kBySize[count - 1]({rows.data + (first * rows.stride), count, rows.size, rows.stride}, cache,
                       group == 0 ? upcoming : nullptr, y + (first * stride), stride);
  }
}

const ScoreOps& score_ops() {
  static constexpr ScoreOps kOps = {rotate,
                                    weigh,
                                    bias_of,
                                    drop,
                                    all_finite,
                                    store_scaled,
                                    in_groups<dot_group<1>, dot_group<2>, dot_group<3>>,
                                    in_groups<blend_group<1>, blend_group<2>, blend_group<3>>};
  return kOps;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

const ScoreOps& score_ops(const Machine& machine) { return CPU_DISPATCH(machine, score_ops)(); }

}  // namespace backplane::cpu
#endif
