// Implicit GEMM micro-kernel: up to kTileRows places by one panel of output channels.
// A is never built: step k of run r, for place p and group g, is at the byte
// p * place_step + runs[r] + g * run_bytes + k * kStepBytes. B: for each group,
// [panel][r][k][kPanel]. y: [place][y_step]. Only real columns are written, each after its residual
// has been read.
#include "conv/implicit_gemm_tile.hpp"

#include <cmath>
#include <cstring>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "conv/implicit_gemm_tile.cpp"
#include <hwy/foreach_target.h>

#include "conv/requantize-inl.hpp"
#include "matmul/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kVectors = panel_vectors(HWY_REGISTERS);
constexpr size_t kPanel = kVectors * kLanes;
/// Elements that pay for the call to an activation.
constexpr size_t kFewestActivated = 512;

/// What is the same for every tile of a strip.
struct StripConstants {
  Strip strip;
  size_t run_bytes;
  size_t panel_bytes;
  Bounds bounds;
  Requantization requantization;
  /// The bytes of the next tile's pixels to fetch at each step.
  size_t fetch_step;
};

/// How far a tile has come through the columns.
struct Cursor {
  const std::byte* x;
  const std::byte* weights;
  const int32_t* column_sums;
  size_t column;
  size_t row_start;  ///< In the result.
  const std::byte* upcoming;
};

/// Some processors take many cycles over a masked store, so half a vector goes without one.
HWY_INLINE void store_lanes(Floats x, float* to, size_t lanes) {
  const hn::Half<FloatTag> half;
  if (HWY_TARGET != HWY_AVX2 || lanes != kLanes / 2) return store(x, to, lanes);
  hn::StoreU(hn::LowerHalf(half, x), half, to);
}

/// AVX2 has no register to spare, and GCC spills sums or reloads weights if it may reorder a loop.
template <class V>
HWY_INLINE V in_order(V x) {
#if HWY_TARGET == HWY_AVX2
  auto raw = x.raw;
  asm volatile("" : "+x"(raw));
  return V{raw};
#else
  return x;
#endif
}

/// Sums stay in registers from their start until they are stored as the result. `Unit` is float, or
/// int32_t for codes.
template <class Unit, size_t kRows, size_t kWidth>
class PanelSums {
 public:
  /// `lanes` is of the last vector.
  HWY_INLINE PanelSums(const StripConstants& fixed, const Cursor& cursor, size_t lanes)
      : fixed_(fixed), column_(cursor.column), corner_(cursor.row_start + column_), lanes_(lanes) {
    const Strip& strip = fixed.strip;
    repeat<kWidth>([&](size_t v) CPU_INLINE {
      Vector start;
      if constexpr (kCoded) {
        start =
            hn::LoadU(kTag, cursor.column_sums + (v * kLanes)) * hn::Set(kTag, -strip.zero_point);
      } else {
        start = load(strip.bias + column_ + (v * kLanes), lanes_of(v));
      }
      repeat<kRows>([&](size_t row) CPU_INLINE { sums_[row][v] = start; });
    });
    const auto* later = static_cast<const Result*>(strip.residual ? strip.residual : strip.y);
    repeat<kRows>([&](size_t row) CPU_INLINE {
      for (size_t i = 0; i < kWidth * kLanes; i += kCacheLine / sizeof(Result)) {
        __builtin_prefetch(later + corner_ + ((kRows + row) * strip.y_step) + i);
      }
    });
  }

  HWY_INLINE void multiply(Cursor& cursor) {
    if constexpr (HWY_TARGET == HWY_AVX3 && kRows == kTileRows && kWidth == 1) {
      multiply_in_pairs(cursor);
    } else {
      walk(cursor, [&](const Places& a, size_t first, size_t count, const Unit* b) CPU_INLINE {
        take_step(a, first, b);
        if (count == 2) take_step(a, first + 1, b + kPanel);
      });
    }
  }

  HWY_INLINE void store_floats() {
    const size_t y_step = fixed_.strip.y_step;
    const auto each_sum = [&](const auto& body) CPU_INLINE {
      repeat<kRows * kWidth>([&](size_t i) CPU_INLINE {
        const size_t v = i % kWidth;
        body(sums_[i / kWidth][v], corner_ + (i / kWidth * y_step) + (v * kLanes), lanes_of(v));
      });
    };
    if (const auto* residual = static_cast<const float*>(fixed_.strip.residual)) {
      each_sum([=](Floats& sum, size_t at, size_t n) CPU_INLINE { sum += load(residual + at, n); });
    }
    const Bounds bounds = fixed_.bounds;
    auto* const y = static_cast<float*>(fixed_.strip.y);
    each_sum([=](Floats sum, size_t at, size_t n)
                 CPU_INLINE { store_lanes(clip(sum, bounds.low, bounds.high), y + at, n); });
  }

  HWY_INLINE void store_requantized() {
    const Strip& strip = fixed_.strip;
    const Requantization how = fixed_.requantization;
    const size_t y_step = strip.y_step;
    Floats x[kRows][kWidth];
    repeat<kWidth>([&](size_t v) CPU_INLINE {
      const Floats scale = load(strip.scales + column_ + (v * kLanes), lanes_of(v));
      const Floats bias = load(strip.bias + column_ + (v * kLanes), lanes_of(v));
      repeat<kRows>([&](size_t row) CPU_INLINE {
        x[row][v] = hn::MulAdd(hn::ConvertTo(kF32, sums_[row][v]), scale, bias);
      });
    });
    const auto add = [&](const auto* residual) CPU_INLINE {
      repeat<kRows * kWidth>([&](size_t i) CPU_INLINE {
        const size_t v = i % kWidth;
        const auto* from = residual + corner_ + (i / kWidth * y_step) + (v * kLanes);
        x[i / kWidth][v] = add_residual(how, x[i / kWidth][v], load(from, lanes_of(v)));
      });
    };
    if (strip.residual != nullptr) {
      strip.signed_residual ? add(static_cast<const int8_t*>(strip.residual))
                            : add(static_cast<const uint8_t*>(strip.residual));
    }
    uint8_t* const y = static_cast<uint8_t*>(strip.y) + corner_;
    repeat<kRows>([&](size_t row)
                      CPU_INLINE { store_code_row(how, x[row], y + (row * y_step), lanes_); });
  }

 private:
  static constexpr bool kCoded = std::is_integral_v<Unit>;
  static constexpr hn::ScalableTag<Unit> kTag{};
  using Vector = hn::Vec<hn::ScalableTag<Unit>>;
  using Result = std::conditional_t<kCoded, uint8_t, float>;

  HWY_INLINE size_t lanes_of(size_t vector) const { return vector + 1 < kWidth ? kLanes : lanes_; }

  /// Two pointers and a stride reach six places, which leaves the loops their registers.
  struct Places {
    HWY_INLINE const std::byte* at(size_t row, size_t step) const {
      return (row < 3 ? first : fourth) + (row % 3 * stride) + (step * kStepBytes);
    }
    HWY_INLINE void advance(size_t steps) {
      first += steps * kStepBytes;
      fourth += steps * kStepBytes;
      asm("" : "+r"(first), "+r"(fourth));
    }

    const std::byte* first;
    const std::byte* fourth;
    size_t stride;
  };

  /// Calls `take(places, first step, one or two, weights)` along all the runs.
  template <class Take>
  HWY_INLINE void walk(Cursor& cursor, const Take& take) const {
    // A step of AVX2, or of a narrow tile, is so short that the loop's own instructions count.
    constexpr bool kUnrolls = kRows == kTileRows && (HWY_TARGET == HWY_AVX2 || kWidth <= 2);
    constexpr ptrdiff_t kTogether = 4;
    const size_t stride = fixed_.strip.place_step;
    const size_t fetch_step = fixed_.fetch_step;
    const auto* b = reinterpret_cast<const Unit*>(cursor.weights);
    const std::byte* upcoming = cursor.upcoming;
    for (const size_t run : fixed_.strip.runs) {
      Places a{cursor.x + run, cursor.x + run + (3 * stride), stride};
      const Unit* const end = b + (fixed_.run_bytes / kStepBytes * kPanel);
      for (; kUnrolls && b + (kTogether * kPanel) <= end; b += kTogether * kPanel) {
        __builtin_prefetch(upcoming);
        take(a, 0, 2, b);
        take(a, 2, 2, b + (2 * kPanel));
        a.advance(kTogether);
        upcoming += std::min(kTogether * fetch_step, kCacheLine);
      }
      for (; b != end; b += kPanel, upcoming += fetch_step) {
        __builtin_prefetch(upcoming);
        take(a, 0, 1, b);
        a.advance(1);
      }
    }
    cursor.upcoming = upcoming;
  }

  HWY_INLINE static Vector add_product(Vector sum, Vector a, Vector b) {
    return in_order(add_dot<(kCoded ? Arithmetic::int8 : Arithmetic::f32)>(sum, a, b));
  }

  HWY_INLINE void take_step(const Places& a, size_t step, const Unit* b) {
    Vector weights[kWidth];
    repeat<kWidth>([&](size_t v)
                       CPU_INLINE { weights[v] = in_order(hn::LoadU(kTag, b + (v * kLanes))); });
    repeat<kRows>([&](size_t row) CPU_INLINE {
      Unit unit;
      std::memcpy(&unit, a.at(row, step), sizeof unit);
      const Vector pixel = hn::Set(kTag, unit);
      repeat<kWidth>([&](size_t v) CPU_INLINE {
        sums_[row][v] = add_product(sums_[row][v], pixel, weights[v]);
      });
    });
  }

  /// With one vector of columns, each product would wait for a broadcast. So two steps are
  /// broadcast at once, and meet interleaved weights. Each column has two adjacent sums.
  HWY_INLINE void multiply_in_pairs(Cursor& cursor) {
    Vector low[kRows];
    Vector high[kRows];
    repeat<kRows>([&](size_t row) CPU_INLINE { low[row] = high[row] = hn::Zero(kTag); });
    walk(cursor, [&](const Places& a, size_t first, size_t count, const Unit* b) CPU_INLINE {
      if (count == 1) return take_step(a, first, b);
      const Vector even = hn::LoadU(kTag, b);
      const Vector odd = hn::LoadU(kTag, b + kPanel);
      const Vector lower = hn::InterleaveWholeLower(kTag, even, odd);
      const Vector upper = hn::InterleaveWholeUpper(kTag, even, odd);
      repeat<kRows>([&](size_t row) CPU_INLINE {
        uint64_t units = 0;
        std::memcpy(&units, a.at(row, first), sizeof units);
        const Vector pixel = hn::BitCast(kTag, hn::Set(hn::ScalableTag<uint64_t>(), units));
        low[row] = add_product(low[row], pixel, lower);
        high[row] = add_product(high[row], pixel, upper);
      });
    });
    repeat<kRows>([&](size_t row) CPU_INLINE {
      sums_[row][0] +=
          hn::ConcatEven(kTag, high[row], low[row]) + hn::ConcatOdd(kTag, high[row], low[row]);
    });
  }

  const StripConstants& fixed_;
  size_t column_;
  size_t corner_;
  size_t lanes_;
  Vector sums_[kRows][kWidth];
};

template <class Unit, size_t kRows, size_t kWidth>
HWY_INLINE void multiply_panel(const StripConstants& fixed, Cursor& cursor, size_t lanes) {
  const size_t columns = ((kWidth - 1) * kLanes) + lanes;
  PanelSums<Unit, kRows, kWidth> sums(fixed, cursor, lanes);
  sums.multiply(cursor);
  if constexpr (std::is_integral_v<Unit>) {
    sums.store_requantized();
    cursor.column_sums += columns;
  } else {
    sums.store_floats();
  }
  cursor.weights += fixed.panel_bytes;
  cursor.column += columns;
}

/// The columns after the last whole panel.
template <class Unit, size_t kRows, size_t kWidth = kVectors>
HWY_INLINE void multiply_rest(const StripConstants& fixed, Cursor& cursor, size_t count) {
  constexpr size_t kBefore = (kWidth - 1) * kLanes;
  if (count > kBefore) return multiply_panel<Unit, kRows, kWidth>(fixed, cursor, count - kBefore);
  if constexpr (kWidth > 1) multiply_rest<Unit, kRows, kWidth - 1>(fixed, cursor, count);
}

template <class Unit, size_t kRows>
HWY_NOINLINE HWY_FLATTEN void multiply_places(const StripConstants& fixed, size_t place) {
  const Strip& strip = fixed.strip;
  const std::byte* x = strip.x + (place * strip.place_step);
  const std::byte* next = x + strip.runs.back() + (kRows * strip.place_step);
  Cursor cursor = {x, nullptr, nullptr, 0, place * strip.y_step, next};
  for (const Panels& group : strip.groups) {
    cursor.weights = group.memory.get();
    cursor.column_sums = group.column_sums;
    size_t left = group.columns;
    for (; left >= kPanel; left -= kPanel)
      multiply_panel<Unit, kRows, kVectors>(fixed, cursor, kLanes);
    multiply_rest<Unit, kRows>(fixed, cursor, left);
    cursor.x += fixed.run_bytes;
  }
}

void activate_places(const Strip& strip, size_t place, size_t count) {
  const size_t columns = strip.groups.size() * strip.groups[0].columns;
  float* y = static_cast<float*>(strip.y) + (place * strip.y_step);
  if (columns == strip.y_step) return activate(strip.activation, y, count * columns);
  for (; count != 0; --count, y += strip.y_step) activate(strip.activation, y, columns);
}

template <class Unit>
void multiply_strip_of(const Strip& strip) {
  const Panels& b = strip.groups[0];
  const bool clips = strip.activation.kind == Activation::Kind::clip;
  const size_t steps = strip.groups.size() * b.steps() * ceil_div(b.columns, kPanel);
  const StripConstants fixed = {
      strip,
      b.steps() * kStepBytes / strip.runs.size(),
      b.panel_bytes,
      clips ? Bounds{strip.activation.alpha, strip.activation.beta} : Bounds{-HUGE_VALF, HUGE_VALF},
      *strip.requantization,
      std::min(ceil_div(kTileRows * strip.place_step, steps), kCacheLine)};
  for (size_t place = 0, rows = 0, activated = 0; place < strip.places;) {
    const size_t left = strip.places - place;
    // Two tiles of 4 rows are quicker than one of 6 and one of 2.
    rows = left >= kTileRows && left != 8 ? kTileRows : left >= 4 ? 4 : left >= 2 ? 2 : 1;
    (rows == kTileRows ? multiply_places<Unit, kTileRows>
     : rows == 4       ? multiply_places<Unit, 4>
     : rows == 2       ? multiply_places<Unit, 2>
                       : multiply_places<Unit, 1>)(fixed, place);
    place += rows;
    const bool due =
        place == strip.places || (place - activated) * strip.y_step >= kFewestActivated;
    if (!strip.activation || clips || !due) continue;
    activate_places(strip, activated, place - activated);
    activated = place;
  }
}

void multiply_strip(const Strip& strip) {
  using Codes = std::conditional_t<kMayHaveByteDots && kDotsMixSigns, int32_t, float>;
  (strip.groups[0].format == Format::f32 ? multiply_strip_of<float>
                                         : multiply_strip_of<Codes>)(strip);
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
