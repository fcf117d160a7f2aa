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

/// F(2, 3) along one axis, from the polynomials' values at 0, 1, -1 and infinity.
struct Two {
  static constexpr size_t kSize = 2;

  static HWY_INLINE void weights(const Floats* g, Floats* u) {
    const Floats ends = g[0] + g[2];
    u[0] = hn::Neg(g[0]);
    u[1] = (ends + g[1]) * splat(0.5F);
    u[2] = (ends - g[1]) * splat(0.5F);
    u[3] = g[2];
  }
  static HWY_INLINE void input(const Floats* d, Floats* v) {
    v[0] = d[2] - d[0];
    v[1] = d[2] + d[1];
    v[2] = d[2] - d[1];
    v[3] = d[3] - d[1];
  }
  static HWY_INLINE void output(const Floats* m, Floats* y) {
    y[0] = m[0] + m[1] + m[2];
    y[1] = m[1] - m[2] + m[3];
  }
};

/// F(4, 3), at 0, a, -a, b, -b and infinity. Points on either side of 1 lose fewer digits than
/// the usual 1 and 2, and the powers of these two are exact in f32.
struct Four {
  static constexpr size_t kSize = 4;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;

  static HWY_INLINE void weights(const Floats* g, Floats* u) {
    u[0] = g[0] * splat(1 / (kAA * kBB));
    pair(hn::MulAdd(g[2], splat(kAA), g[0]), g[1], kA, u + 1);
    pair(hn::MulAdd(g[2], splat(kBB), g[0]), g[1], kB, u + 3);
    for (const size_t i : {1, 2}) u[i] *= splat(1 / (2 * kAA * (kAA - kBB)));
    for (const size_t i : {3, 4}) u[i] *= splat(1 / (2 * kBB * (kBB - kAA)));
    u[5] = g[2];
  }
  static HWY_INLINE void input(const Floats* d, Floats* v) {
    v[0] = hn::MulAdd(d[0], splat(kAA * kBB), hn::NegMulAdd(d[2], splat(kAA + kBB), d[4]));
    pair(hn::NegMulAdd(d[2], splat(kBB), d[4]), hn::NegMulAdd(d[1], splat(kBB), d[3]), kA, v + 1);
    pair(hn::NegMulAdd(d[2], splat(kAA), d[4]), hn::NegMulAdd(d[1], splat(kAA), d[3]), kB, v + 3);
    v[5] = hn::MulAdd(d[1], splat(kAA * kBB), hn::NegMulAdd(d[3], splat(kAA + kBB), d[5]));
  }
  static HWY_INLINE void output(const Floats* m, Floats* y) {
    const Floats even_a = m[1] + m[2];
    const Floats odd_a = m[1] - m[2];
    const Floats even_b = m[3] + m[4];
    const Floats odd_b = m[3] - m[4];
    y[0] = m[0] + even_a + even_b;
    y[1] = hn::MulAdd(odd_a, splat(kA), odd_b * splat(kB));
    y[2] = hn::MulAdd(even_a, splat(kAA), even_b * splat(kBB));
    y[3] = hn::MulAdd(odd_a, splat(kAA * kA), hn::MulAdd(odd_b, splat(kBB * kB), m[5]));
  }

  /// A polynomial's values at a point and at its negative.
  static HWY_INLINE void pair(Floats even, Floats odd, float point, Floats* values) {
    values[0] = hn::MulAdd(odd, splat(point), even);
    values[1] = hn::NegMulAdd(odd, splat(point), even);
  }
};

/// Applies a transform of kFrom vectors to kTo along both axes. It gets `read(row, column)`, and
/// calls `write(row, vectors)` for the first `rows` of the result.
template <size_t kFrom, size_t kTo, void (*kTransform)(const Floats*, Floats*), class Read,
          class Write>
HWY_INLINE void both_axes(const Read& read, size_t rows, const Write& write) {
  Floats half[kTo][kFrom];
  for (size_t column = 0; column < kFrom; ++column) {
    Floats from[kFrom];
    Floats to[kTo];
    HWY_UNROLL(6)
    for (size_t row = 0; row < kFrom; ++row) from[row] = read(row, column);
    kTransform(from, to);
    HWY_UNROLL(6)
    for (size_t row = 0; row < kTo; ++row) half[row][column] = to[row];
  }
  for (size_t row = 0; row < rows; ++row) {
    Floats to[kTo];
    kTransform(half[row], to);
    write(row, to);
  }
}

template <size_t kEdge>
HWY_INLINE void store_points(const Floats* row, float* points, size_t step) {
  HWY_UNROLL(6)
  for (size_t column = 0; column < kEdge; ++column) store(row[column], points + (column * step));
}

template <class F>
void transform_weights(const float* taps, float* points, size_t step) {
  constexpr size_t kEdge = F::kSize + 2;
  for (size_t i = 0; i < kPanel; i += kLanes) {
    both_axes<3, kEdge, F::weights>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load(taps + (row * 3 + column) * kPanel + i); },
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

template <class F>
void transform_input(const float* const* pixels, size_t channels, float* points, size_t step) {
  constexpr size_t kEdge = F::kSize + 2;
  for (size_t i = 0; i < channels; i += kLanes) {
    both_axes<kEdge, kEdge, F::input>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load_lanes(pixels[(row * kEdge) + column] + i, channels - i); },
        kEdge,
        [=](size_t row, const Floats* to)
            HWY_ATTR { store_points<kEdge>(to, points + (row * kEdge * step) + i, step); });
  }
}

template <class F>
void transform_output(const float* points, size_t step, const TileResult& tile) {
  constexpr size_t kEdge = F::kSize + 2;
  const TileResult result = tile;
  const bool clips = result.activation.kind == Activation::Kind::clip;
  const float low = clips ? result.activation.alpha : -HUGE_VALF;
  const float high = clips ? result.activation.beta : HUGE_VALF;
  for (size_t i = 0; i < result.channels; i += kLanes) {
    const size_t lanes = result.channels - i;
    const Floats bias = load_lanes(result.bias + i, lanes);
    both_axes<kEdge, F::kSize, F::output>(
        [=](size_t row, size_t column)
            HWY_ATTR { return load(points + (row * kEdge + column) * step + i); },
        result.rows,
        [&](size_t row, const Floats* to) HWY_ATTR {
          HWY_UNROLL(4)
          for (size_t column = 0; column < F::kSize; ++column) {
            if (column == result.columns) break;
            const size_t at = (row * result.row_step) + (column * result.column_step) + i;
            Floats y = to[column] + bias;
            if (result.residual != nullptr) y += load_lanes(result.residual + at, lanes);
            store(clip(y, low, high), result.y + at, lanes);
          }
        });
  }
  for (size_t row = 0; !clips && result.activation && row < result.rows; ++row) {
    for (size_t column = 0; column < result.columns; ++column) {
      activate(result.activation,
               result.y + (row * result.row_step) + (column * result.column_step), result.channels);
    }
  }
}

template <class F>
constexpr Transforms kTransforms = {transform_weights<F>, transform_input<F>, transform_output<F>};

const Transforms& transforms(size_t size) {
  return size == 2 ? kTransforms<Two> : kTransforms<Four>;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

HWY_EXPORT(transforms);

const Transforms& transforms(const Machine& machine, size_t size) {
  return CPU_DISPATCH(machine, transforms)(size);
}

}  // namespace backplane::cpu
#endif
