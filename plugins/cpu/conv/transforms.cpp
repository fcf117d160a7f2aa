#include "conv/transforms.hpp"

#include <cmath>

#include "base/simd.hpp"
#include "matmul/tile.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/transforms.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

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

  static HWY_INLINE void input(const Floats* d, Floats* v) {
    v[0] = combine<kPairs>(kAll, d);
    unrolled<kPairs>([=](auto pair) HWY_ATTR {
      constexpr Numbers<kPairs + 1> kOthers = expand(kPoints, pair());
      const Floats even = combine<kPairs - 1>(kOthers, d + 2);
      const Floats odd = combine<kPairs - 1>(kOthers, d + 1);
      v[(2 * pair) + 1] = hn::MulAdd(odd, splat(kPoints[pair]), even);
      v[(2 * pair) + 2] = hn::NegMulAdd(odd, splat(kPoints[pair]), even);
    });
    v[kEdge - 1] = combine<kPairs>(kAll, d + 1);
  }

  static HWY_INLINE void output(const Floats* m, Floats* y) {
    unrolled<kSize>([=](auto i) HWY_ATTR {
      // Adding minus zero changes nothing, so the compiler can leave it out.
      y[i] = i == 0 ? m[0] : i == kSize - 1 ? m[kEdge - 1] : splat(-0.0F);
      unrolled<kPairs>([=](auto pair) HWY_ATTR {
        constexpr float kFactor = power(kPoints[pair()], decltype(i)::value);
        const Floats* both = m + (2 * pair) + 1;
        y[i] += (i % 2 == 0 ? both[0] + both[1] : both[0] - both[1]) * splat(kFactor);
      });
    });
  }

  /// Weighs every other vector by a polynomial's coefficients, the last of which is 1.
  template <size_t kDegree>
  static HWY_INLINE Floats combine(const Numbers<kPairs + 1>& coefficients, const Floats* d) {
    Floats sum = d[2 * kDegree];
    unrolled<kDegree>([&](auto i)
                          HWY_ATTR { sum = hn::MulAdd(d[2 * i], splat(coefficients[i]), sum); });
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
template <bool kSquare, size_t kFrom, size_t kTo, void (*kTransform)(const Floats*, Floats*),
          class Read, class Write>
HWY_INLINE void transform(const Read& read, size_t rows, const Write& write) {
  Floats half[kSquare ? kTo : 1][kFrom];
  if constexpr (kSquare) {
    for (size_t column = 0; column < kFrom; ++column) {
      Floats from[kFrom];
      Floats to[kTo];
      unrolled<kFrom>([&](size_t row) HWY_ATTR { from[row] = read(row, column); });
      kTransform(from, to);
      unrolled<kTo>([&](size_t row) HWY_ATTR { half[row][column] = to[row]; });
    }
  } else {
    unrolled<kFrom>([&](size_t column) HWY_ATTR { half[0][column] = read(0, column); });
  }
  for (size_t row = 0; row < (kSquare ? rows : 1); ++row) {
    Floats to[kTo];
    kTransform(half[row], to);
    write(row, to);
  }
}

template <size_t kEdge>
HWY_INLINE void store_points(const Floats* row, float* points, size_t step) {
  HWY_UNROLL(8)
  for (size_t column = 0; column < kEdge; ++column) store(row[column], points + (column * step));
}

template <class F, bool kSquare>
void transform_weights(const float* const* taps, float* points, size_t step) {
  constexpr size_t kEdge = F::kEdge;
  for (size_t i = 0; i < kPanel; i += kLanes) {
    transform<kSquare, F::kTaps, kEdge, F::weights>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load(taps[(row * F::kTaps) + column] + i); },
        kEdge,
        [=](size_t row, const Floats* to)
            HWY_ATTR { store_points<kEdge>(to, points + (row * kEdge * step) + i, step); });
  }
}

HWY_NOINLINE Floats load_some(const float* from, size_t count) { return load(from, count); }

/// Where masks are free, they serve for every vector. Elsewhere the rare part-vector is a call.
HWY_INLINE Floats load_lanes(const float* from, size_t count) {
  if (HWY_TARGET == HWY_AVX3) return hn::LoadN(kF32, from, std::min(count, kLanes));
  return count >= kLanes ? load(from) : load_some(from, count);
}

template <class F, bool kSquare>
HWY_FLATTEN void transform_input(const float* const* pixels, size_t channels, float* points,
                                 size_t step) {
  constexpr size_t kEdge = F::kEdge;
  for_each_vector(channels, [=](size_t i, size_t lanes) HWY_ATTR {
    transform<kSquare, kEdge, kEdge, F::input>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load_lanes(pixels[(row * kEdge) + column] + i, lanes); },
        kEdge,
        [=](size_t row, const Floats* to)
            HWY_ATTR { store_points<kEdge>(to, points + (row * kEdge * step) + i, step); });
  });
}

template <class F, bool kSquare>
HWY_FLATTEN void transform_output(const float* points, size_t step, const TileResult& tile) {
  constexpr size_t kEdge = F::kEdge;
  const TileResult result = tile;
  const bool clips = result.activation.kind == Activation::Kind::clip;
  const float low = clips ? result.activation.alpha : -HUGE_VALF;
  const float high = clips ? result.activation.beta : HUGE_VALF;
  for_each_vector(result.channels, [&](size_t i, size_t lanes) HWY_ATTR {
    const Floats bias = load_lanes(result.bias + i, lanes);
    transform<kSquare, kEdge, F::kSize, F::output>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load(points + (row * kEdge + column) * step + i); },
        result.rows,
        [&](size_t row, const Floats* to) HWY_ATTR {
          HWY_UNROLL(5)
          for (size_t column = 0; column < F::kSize; ++column) {
            if (column == result.columns) break;
            const size_t at = (row * result.row_step) + (column * result.column_step) + i;
            Floats y = to[column] + bias;
            if (result.residual != nullptr) y += load_lanes(result.residual + at, lanes);
            store(clip(y, low, high), result.y + at, lanes);
          }
        });
  });
  for (size_t row = 0; !clips && result.activation && row < result.rows; ++row) {
    for (size_t column = 0; column < result.columns; ++column) {
      activate(result.activation,
               result.y + (row * result.row_step) + (column * result.column_step), result.channels);
    }
  }
}

template <class F, bool kSquare>
constexpr Transforms kTransforms = {kSquare ? Filtering{F::kSize, F::kTaps} : Filtering{},
                                    {F::kSize, F::kTaps},
                                    transform_weights<F, kSquare>,
                                    transform_input<F, kSquare>,
                                    transform_output<F, kSquare>};

/// Eight points would lose too many digits along two axes.
std::span<const Transforms> all_transforms() {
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

HWY_EXPORT(all_transforms);

std::span<const Transforms> all_transforms(const Machine& machine) {
  return CPU_DISPATCH(machine, all_transforms)();
}

}  // namespace backplane::cpu
#endif
