#include "conv/winograd_transforms.hpp"

#include <cmath>

#include "base/simd.hpp"
#include "matmul/tile.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/winograd_transforms.cpp"
#include <hwy/foreach_target.h>

#include "conv/requantize-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kPanel = panel_vectors(HWY_REGISTERS) * kLanes;

template <size_t kCount>
using Numbers = std::array<float, kCount>;

/// The coefficients of the product of (t - point^2), from the lowest, without one of the points.
template <size_t kPairs>
constexpr Numbers<kPairs + 1> expand(const Numbers<kPairs>& points, size_t without) {
  Numbers<kPairs + 1> product = {1};
  for (size_t pair = 0; pair < kPairs; ++pair) {
    for (size_t i = kPairs + 1; pair != without && i-- > 0;) {
      product[i] = (i == 0 ? 0 : product[i - 1]) - (product[i] * points[pair] * points[pair]);
    }
  }
  return product;
}

/// Calls `body` with each index below kCount as a constant.
template <size_t kCount, class Body>
HWY_INLINE void unrolled(const Body& body) {
  if constexpr (kCount != 0) {
    unrolled<kCount - 1>(body);
    body(std::integral_constant<size_t, kCount - 1>());
  }
}

constexpr float power(float x, size_t exponent) {
  return exponent == 0 ? 1 : x * power(x, exponent - 1);
}

template <class V>
HWY_INLINE V times(V x, float factor) {
  return x * hn::Set(hn::DFromV<V>(), static_cast<hn::TFromV<V>>(factor));
}

/// Along one axis, from the polynomials' values at 0, at each point and its negative, and at
/// infinity.
template <size_t kTapCount, auto kPoints>
struct Toom {
  static constexpr size_t kPairs = kPoints.size();
  static constexpr size_t kTaps = kTapCount;
  static constexpr size_t kEdge = (2 * kPairs) + 2;
  static constexpr size_t kSize = kEdge + 1 - kTaps;
  static constexpr Numbers<kPairs + 1> kAll = expand(kPoints, kPairs);

  static HWY_INLINE void weights(const Floats* g, Floats* u) {
    u[0] = g[0] * splat(1 / kAll[0]);
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const float point = kPoints[pair];
      float divisor = 2 * point * point;
      for (const float other : kPoints)
        divisor *= other == point ? 1 : (point * point) - (other * other);
      Floats parts[2] = {splat(0), splat(0)};
      for (size_t i = 0; i < kTaps; ++i) parts[i % 2] += g[i] * splat(power(point, i));
      u[(2 * pair) + 1] = (parts[0] + parts[1]) * splat(1 / divisor);
      u[(2 * pair) + 2] = (parts[0] - parts[1]) * splat(1 / divisor);
    }
    u[kEdge - 1] = g[kTaps - 1];
  }

  template <class V>
  static HWY_INLINE void input(const V* d, V* v) {
    v[0] = combine<kPairs>(kAll, d);
    unrolled<kPairs>([=](auto pair) HWY_ATTR {
      constexpr Numbers<kPairs + 1> kOthers = expand(kPoints, pair());
      const V even = combine<kPairs - 1>(kOthers, d + 2);
      const V odd = times(combine<kPairs - 1>(kOthers, d + 1), kPoints[pair]);
      v[(2 * pair) + 1] = even + odd;
      v[(2 * pair) + 2] = even - odd;
    });
    v[kEdge - 1] = combine<kPairs>(kAll, d + 1);
  }

  /// `kLast` multiplies the point at infinity.
  template <class V, int kLast = 1>
  static HWY_INLINE void output(const V* m, V* y) {
    unrolled<kSize>([=](auto i) HWY_ATTR {
      unrolled<kPairs>([=](auto pair) HWY_ATTR {
        constexpr float kFactor = power(kPoints[pair()], decltype(i)::value);
        const V* both = m + (2 * pair) + 1;
        const V term = times(i % 2 == 0 ? both[0] + both[1] : both[0] - both[1], kFactor);
        y[i] = pair == 0 ? term : y[i] + term;
      });
    });
    y[0] += m[0];
    y[kSize - 1] += times(m[kEdge - 1], kLast);
  }

  /// Weighs every other vector by a polynomial's coefficients, the last of which is 1.
  template <size_t kDegree, class V>
  static HWY_INLINE V combine(const Numbers<kPairs + 1>& coefficients, const V* d) {
    V sum = d[2 * kDegree];
    unrolled<kDegree>([&](auto i) HWY_ATTR { sum += times(d[2 * i], coefficients[i]); });
    return sum;
  }
};

// Points on either side of 1 lose the fewest digits, and the powers of these are exact in f32.
using TwoOfThree = Toom<3, Numbers<1>{1}>;
using FourOfThree = Toom<3, Numbers<2>{0.625F, 1.5F}>;
using FiveOfFour = Toom<4, Numbers<3>{0.5F, 1, 2}>;
using FourOfFive = Toom<5, Numbers<3>{0.5F, 1, 2}>;

/// Applies a transform of kFrom vectors to kTo across, and if `kSquare` also down. It gets
/// `read(row, column)`, and calls `write(row, vectors)` for the first `rows` of the result.
template <bool kSquare, size_t kFrom, size_t kTo, auto kTransform, class Read, class Write>
HWY_INLINE void transform(const Read& read, size_t rows, const Write& write) {
  using V = decltype(read(0, 0));
  V half[kSquare ? kTo : 1][kFrom];
  if constexpr (kSquare) {
    for (size_t column = 0; column < kFrom; ++column) {
      V from[kFrom];
      V to[kTo];
      unrolled<kFrom>([&](size_t row) HWY_ATTR { from[row] = read(row, column); });
      kTransform(from, to);
      unrolled<kTo>([&](size_t row) HWY_ATTR { half[row][column] = to[row]; });
    }
  } else {
    unrolled<kFrom>([&](size_t column) HWY_ATTR { half[0][column] = read(0, column); });
  }
  for (size_t row = 0; row < (kSquare ? rows : 1); ++row) {
    V to[kTo];
    kTransform(half[row], to);
    write(row, to);
  }
}

template <size_t kEdge, class V>
HWY_INLINE void store_points(const V* row, float* points, size_t step) {
  HWY_UNROLL(8)
  for (size_t column = 0; column < kEdge; ++column)
    store(hn::BitCast(kF32, row[column]), points + (column * step));
}

template <class F, bool kSquare, auto kWeights = F::weights>
void transform_weights(const float* const* taps, float* points, size_t step) {
  constexpr size_t kEdge = F::kEdge;
  for (size_t i = 0; i < kPanel; i += kLanes) {
    transform<kSquare, F::kTaps, kEdge, kWeights>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load(taps[(row * F::kTaps) + column] + i); },
        kEdge,
        [=](size_t row, const Floats* to)
            HWY_ATTR { store_points<kEdge>(to, points + (row * kEdge * step) + i, step); });
  }
}

HWY_NOINLINE Floats load_some(const float* from, size_t count) { return load(from, count); }

HWY_NOINLINE auto load_some_bytes(const uint8_t* from, size_t count) {
  return hn::LoadN(hn::FixedTag<uint8_t, 2 * kLanes>(), from, count);
}

/// Where masks are free, they serve for every vector. Elsewhere the rare part-vector is a call.
HWY_INLINE Floats load_lanes(const float* from, size_t count) {
  if (HWY_TARGET == HWY_AVX3) return hn::LoadN(kF32, from, std::min(count, kLanes));
  return count >= kLanes ? load(from) : load_some(from, count);
}

template <class F, bool kSquare>
HWY_FLATTEN float transform_input(const TileSource& source, float* points, size_t step) {
  constexpr size_t kEdge = F::kEdge;
  const std::byte* const* pixels = source.pixels;
  Floats energy = splat(0);
  for_each_vector(source.channels, [=, &energy](size_t i, size_t lanes) HWY_ATTR {
    transform<kSquare, kEdge, kEdge, F::template input<Floats>>(
        [=](size_t row, size_t column) HWY_ATTR {
          return load_lanes(reinterpret_cast<const float*>(pixels[(row * kEdge) + column]) + i,
                            lanes);
        },
        kEdge,
        [=, &energy](size_t row, const Floats* to) HWY_ATTR {
          store_points<kEdge>(to, points + (row * kEdge * step) + i, step);
          Floats squares = to[0] * to[0];
          unrolled<kEdge - 1>(
              [&](size_t j) HWY_ATTR { squares = hn::MulAdd(to[j + 1], to[j + 1], squares); });
          energy += squares;
        });
  });
  return hn::ReduceSum(kF32, energy);
}

template <class F, bool kSquare>
HWY_FLATTEN void transform_output(const float* points, size_t step, const TileResult& tile) {
  constexpr size_t kEdge = F::kEdge;
  const TileResult result = tile;
  auto* const out = static_cast<float*>(result.y);
  const auto* const residual = static_cast<const float*>(result.residual);
  const bool clips = result.activation.kind == Activation::Kind::clip;
  const float low = clips ? result.activation.alpha : -HUGE_VALF;
  const float high = clips ? result.activation.beta : HUGE_VALF;
  for_each_vector(result.channels, [&](size_t i, size_t lanes) HWY_ATTR {
    const Floats bias = load_lanes(result.bias + i, lanes);
    transform<kSquare, kEdge, F::kSize, F::template output<Floats>>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load(points + (row * kEdge + column) * step + i); },
        result.rows,
        [&](size_t row, const Floats* to) HWY_ATTR {
          HWY_UNROLL(5)
          for (size_t column = 0; column < F::kSize; ++column) {
            if (column == result.columns) break;
            const size_t at = (row * result.row_step) + (column * result.column_step) + i;
            Floats y = to[column] + bias;
            if (residual != nullptr) y += load_lanes(residual + at, lanes);
            store(clip(y, low, high), out + at, lanes);
          }
        });
  });
  for (size_t row = 0; !clips && result.activation && row < result.rows; ++row) {
    for (size_t column = 0; column < result.columns; ++column) {
      activate(result.activation, out + (row * result.row_step) + (column * result.column_step),
               result.channels);
    }
  }
}

template <class F, bool kSquare>
constexpr Transforms kTransforms = {kSquare ? Filtering{F::kSize, F::kTaps} : Filtering{},
                                    {F::kSize, F::kTaps},
                                    transform_weights<F, kSquare>,
                                    transform_input<F, kSquare>,
                                    transform_output<F, kSquare>};

// On integers, F(4, 3) is taken at 1 and 2. Each axis multiplies the weights by 24 to make them
// whole, except at infinity, where the output does so instead. Sums may wrap: the result is still
// right modulo 2^32, where 24 * 24 = 9 * 64 comes out by an inverse and a shift.
using Whole = Toom<3, Numbers<2>{1, 2}>;
constexpr int kDenominator = 24;
constexpr auto kInverseOfNine = static_cast<int32_t>(0x38E38E39);
constexpr int kSpentBits = 6;

HWY_INLINE void whole_weights(const Floats* g, Floats* u) {
  Whole::weights(g, u);
  for (size_t i = 0; i + 1 < Whole::kEdge; ++i) u[i] = hn::Round(times(u[i], kDenominator));
}

void transform_integer_weights(const float* const* taps, float* points, size_t step) {
  transform_weights<Whole, true, whole_weights>(taps, points, step);
}

HWY_FLATTEN float transform_codes(const TileSource& source, float* points, size_t step) {
  constexpr size_t kEdge = Whole::kEdge;
  const hn::ScalableTag<int16_t> shorts;
  const hn::Rebind<uint8_t, decltype(shorts)> bytes;
  using Shorts = hn::Vec<decltype(shorts)>;
  const int16_t flip = source.dtype == DType::i8 ? 128 : 0;
  const Shorts flips = hn::Set(shorts, flip);
  const Shorts zero = hn::Set(shorts, source.zero_point + flip);
  for (size_t i = 0; i < source.channels; i += 2 * kLanes, points += kLanes) {
    const size_t lanes = source.channels - i;
    const auto read = [&](size_t row, size_t column) HWY_ATTR {
      const auto* from =
          reinterpret_cast<const uint8_t*>(source.pixels[(row * kEdge) + column]) + i;
      const auto codes =
          lanes >= 2 * kLanes ? hn::LoadU(bytes, from) : load_some_bytes(from, lanes);
      return hn::Xor(hn::PromoteTo(shorts, codes), flips) - zero;
    };
    transform<true, kEdge, kEdge, Whole::input<Shorts>>(
        read, kEdge, [=](size_t row, const Shorts* to) HWY_ATTR {
          store_points<kEdge>(to, points + (row * kEdge * step), step);
        });
  }
  return 0;
}

HWY_FLATTEN void transform_to_codes(const float* points, size_t step, const TileResult& tile) {
  using Ints = hn::Vec<decltype(kI32)>;
  const TileResult result = tile;
  const Requantization how = *result.requantization;
  for_each_vector(result.channels, [&](size_t i, size_t lanes) HWY_ATTR {
    const Floats scale = load_lanes(result.scales + i, lanes);
    const Floats bias = load_lanes(result.bias + i, lanes);
    const auto read = [=](size_t row, size_t column) HWY_ATTR {
      return hn::BitCast(kI32, load(points + (((row * Whole::kEdge) + column) * step) + i));
    };
    const auto write = [&](size_t row, const Ints* sums) HWY_ATTR {
      for (size_t column = 0; column < result.columns; ++column) {
        const size_t at = (row * result.row_step) + (column * result.column_step) + i;
        const Ints sum = hn::ShiftRight<kSpentBits>(sums[column] * hn::Set(kI32, kInverseOfNine));
        Floats x = hn::MulAdd(hn::ConvertTo(kF32, sum), scale, bias);
        if (result.residual != nullptr) {
          x = add_residual(how, x,
                           result.residual_dtype == DType::u8
                               ? load(static_cast<const uint8_t*>(result.residual) + at, lanes)
                               : load(static_cast<const int8_t*>(result.residual) + at, lanes));
        }
        store_codes(how, x, static_cast<uint8_t*>(result.y) + at, lanes);
      }
    };
    transform<true, Whole::kEdge, Whole::kSize, Whole::output<Ints, kDenominator>>(
        read, result.rows, write);
  });
}

std::span<const Transforms> all_transforms(bool integer) {
  static constexpr Filtering kWhole = {Whole::kSize, Whole::kTaps};
  static constexpr Transforms kInteger[] = {
      {kWhole, kWhole, transform_integer_weights, transform_codes, transform_to_codes}};
  if (integer) return kInteger;
  // Eight points would lose too many digits along two axes.
  static constexpr Transforms kAll[] = {
      kTransforms<TwoOfThree, true>, kTransforms<FourOfThree, true>,
      kTransforms<FourOfThree, false>, kTransforms<FiveOfFour, false>,
      kTransforms<FourOfFive, false>};
  return kAll;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

std::span<const Transforms> all_transforms(const Machine& machine, bool integer) {
  return CPU_DISPATCH(machine, all_transforms)(integer);
}

}  // namespace backplane::cpu
#endif
