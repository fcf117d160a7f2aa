// f32 implicit GEMM micro-kernel: up to kTileRows places by one panel of output channels.
// A is never built: element k of run r, for place p and group g, is at
// x[p * place_step + runs[r] + g * run_length + k]. B: for each group, [panel][r][k][kPanel].
// y: [place][y_step]. Only real columns are written, each after its residual has been read.
#include "conv/implicit_gemm_tile.hpp"

#include <cmath>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/implicit_gemm_tile.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kVectors = panel_vectors(HWY_REGISTERS);
constexpr size_t kPanel = kVectors * kLanes;
constexpr size_t kLineFloats = 16;
/// Elements that pay for the call to an activation.
constexpr size_t kFewestActivated = 512;

/// What is the same for every tile of a strip.
struct StripConstants {
  Strip strip;
  size_t run_length;
  size_t panel_floats;
  float low;
  float high;
  /// The bytes of the next tile's pixels to fetch at each step.
  size_t fetch_step;
};

/// How far a tile has come through the columns.
struct Cursor {
  const float* x;
  const float* weights;
  const float* bias;
  size_t corner;  ///< In the result.
  const char* upcoming;
};

/// Some processors take many cycles over a masked store, so half a vector goes without one.
HWY_INLINE void store_lanes(Floats x, float* to, size_t lanes) {
  const hn::Half<FloatTag> half;
  if (HWY_TARGET != HWY_AVX2 || lanes != kLanes / 2) return store(x, to, lanes);
  hn::StoreU(hn::LowerHalf(half, x), half, to);
}

/// AVX2 has no register to spare, and GCC spills sums or reloads weights if it may reorder a loop.
HWY_INLINE Floats in_order(Floats x) {
#if HWY_TARGET == HWY_AVX2
  __m256 raw = x.raw;
  asm volatile("" : "+x"(raw));
  return Floats{raw};
#else
  return x;
#endif
}

/// Sums start from the bias, and stay in registers until they are stored as the result.
/// `lanes` is of the last vector.
template <size_t kRows, size_t kWidth>
HWY_INLINE void multiply_panel(const StripConstants& fixed, Cursor& cursor, size_t lanes) {
  const Strip& strip = fixed.strip;
  const size_t y_step = strip.y_step;
  const size_t corner = cursor.corner;
  Floats sums[kRows][kWidth];
  HWY_UNROLL(4)
  for (size_t v = 0; v < kWidth; ++v) {
    const Floats bias = load(cursor.bias + (v * kLanes), v + 1 < kWidth ? kLanes : lanes);
    HWY_UNROLL(6)
    for (size_t row = 0; row < kRows; ++row) sums[row][v] = bias;
  }
  const float* later = (strip.residual ? strip.residual : strip.y) + corner + (kRows * y_step);
  HWY_UNROLL(6)
  for (size_t row = 0; row < kRows; ++row) {
    for (size_t i = 0; i < kWidth * kLanes; i += kLineFloats) {
      __builtin_prefetch(later + (row * y_step) + i);
    }
  }

  const size_t step = strip.place_step;
  const float* b = cursor.weights;
  const size_t fetch_step = fixed.fetch_step;
  const char* upcoming = cursor.upcoming;
  const auto take_step = [&](const float* a) CPU_INLINE {
    Floats weights[kWidth];
    repeat<kWidth>([&](size_t v) CPU_INLINE { weights[v] = in_order(load(b + (v * kLanes))); });
    repeat<kRows>([&](size_t row) CPU_INLINE {
      const Floats pixel = splat(a[row * step]);
      repeat<kWidth>([&](size_t v) CPU_INLINE {
        sums[row][v] = in_order(hn::MulAdd(pixel, weights[v], sums[row][v]));
      });
    });
    b += kPanel;
  };
  for (const size_t run : strip.runs) {
    const float* a = cursor.x + run;
    const float* const end = a + fixed.run_length;
    // A step of AVX2 is so short that the loop's own instructions count.
    constexpr ptrdiff_t kTogether = 4;
    for (; HWY_TARGET == HWY_AVX2 && kRows == kTileRows && end - a >= kTogether; a += kTogether) {
      __builtin_prefetch(upcoming);
      repeat<kTogether>([&](size_t i) CPU_INLINE { take_step(a + i); });
      upcoming += std::min(kTogether * fetch_step, kCacheLine);
    }
    for (; a != end; ++a, upcoming += fetch_step) {
      __builtin_prefetch(upcoming);
      take_step(a);
    }
  }

  const auto each_sum = [&](const auto& body) CPU_INLINE {
    HWY_UNROLL(24)
    for (size_t i = 0; i < kRows * kWidth; ++i) {
      const size_t v = i % kWidth;
      body(sums[i / kWidth][v], corner + (i / kWidth * y_step) + (v * kLanes),
           v + 1 < kWidth ? kLanes : lanes);
    }
  };
  if (const float* residual = strip.residual) {
    each_sum([=](Floats& sum, size_t at, size_t n) HWY_ATTR { sum += load(residual + at, n); });
  }
  const float low = fixed.low;
  const float high = fixed.high;
  float* const y = strip.y;
  each_sum([=](Floats sum, size_t at, size_t n)
               HWY_ATTR { store_lanes(clip(sum, low, high), y + at, n); });
  const size_t columns = ((kWidth - 1) * kLanes) + lanes;
  cursor = {cursor.x, cursor.weights + fixed.panel_floats, cursor.bias + columns, corner + columns,
            upcoming};
}

/// The columns after the last whole panel.
template <size_t kRows, size_t kWidth = kVectors>
HWY_INLINE void multiply_rest(const StripConstants& fixed, Cursor& cursor, size_t count) {
  constexpr size_t kBefore = (kWidth - 1) * kLanes;
  if (count > kBefore) return multiply_panel<kRows, kWidth>(fixed, cursor, count - kBefore);
  if constexpr (kWidth > 1) multiply_rest<kRows, kWidth - 1>(fixed, cursor, count);
}

template <size_t kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_places(const StripConstants& fixed, size_t place) {
  const Strip& strip = fixed.strip;
  const float* x = strip.x + (place * strip.place_step);
  const float* next = x + strip.runs.back() + (kRows * strip.place_step);
  Cursor cursor = {x, nullptr, strip.bias, place * strip.y_step,
                   reinterpret_cast<const char*>(next)};
  for (const Panels& group : strip.groups) {
    cursor.weights = reinterpret_cast<const float*>(group.memory.get());
    size_t left = group.columns;
    for (; left >= kPanel; left -= kPanel) multiply_panel<kRows, kVectors>(fixed, cursor, kLanes);
    multiply_rest<kRows>(fixed, cursor, left);
    cursor.x += fixed.run_length;
  }
}

void activate_places(const Strip& strip, size_t place, size_t count) {
  const size_t columns = strip.groups.size() * strip.groups[0].columns;
  float* y = strip.y + (place * strip.y_step);
  if (columns == strip.y_step) return activate(strip.activation, y, count * columns);
  for (; count != 0; --count, y += strip.y_step) activate(strip.activation, y, columns);
}

void multiply_strip(const Strip& strip) {
  const Panels& b = strip.groups[0];
  const bool clips = strip.activation.kind == Activation::Kind::clip;
  const size_t steps = strip.groups.size() * b.depth * ceil_div(b.columns, kPanel);
  const StripConstants fixed = {
      strip,
      b.depth / strip.runs.size(),
      b.panel_bytes / sizeof(float),
      clips ? strip.activation.alpha : -HUGE_VALF,
      clips ? strip.activation.beta : HUGE_VALF,
      std::min(ceil_div(kTileRows * strip.place_step * sizeof(float), steps),
               kLineFloats * sizeof(float))};
  for (size_t place = 0, rows = 0, activated = 0; place < strip.places;) {
    const size_t left = strip.places - place;
    // Two tiles of 4 rows are quicker than one of 6 and one of 2.
    rows = left >= kTileRows && left != 8 ? kTileRows : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    (rows == kTileRows ? multiply_places<kTileRows>
     : rows == 4       ? multiply_places<4>
     : rows == 2       ? multiply_places<2>
                       : multiply_places<1>)(fixed, place);
    place += rows;
    const bool due =
        place == strip.places || (place - activated) * strip.y_step >= kFewestActivated;
    if (!strip.activation || clips || !due) continue;
    activate_places(strip, activated, place - activated);
    activated = place;
  }
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

void multiply_strip(const Machine& machine, const Strip& strip) {
  CPU_DISPATCH(machine, multiply_strip)(strip);
}

}  // namespace backplane::cpu
#endif
