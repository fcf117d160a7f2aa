// GEMM micro-kernels: 1 to kTileRows rows of A by one panel of B, in units of 32 bits (steps).
// A: [row][step], rows `a_stride` apart. B: [step][kPanel], zero-padded to a whole panel.
// Sum i, in a register, is of row i / kWidth and vector i % kWidth. Whole vectors are stored.
#include "matmul/tile.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/tile.cpp"
#include <hwy/foreach_target.h>

#include "matmul/dot-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kVectors = panel_vectors(HWY_REGISTERS);
constexpr size_t kPanel = kVectors * kLanes;
static_assert(kPanel <= kMaxPanel);

/// Walks along a tile's rows of A and down its panel of B.
template <class Unit, size_t kRows, size_t kWidth>
class Steps {
 public:
  using Vector = hn::Vec<hn::ScalableTag<Unit>>;

  HWY_INLINE explicit Steps(const Tile& tile)
      : a_(static_cast<const char*>(tile.a)),
        b_(static_cast<const Unit*>(tile.b)),
        a_stride_(tile.a_stride),
        upcoming_(static_cast<const char*>(tile.upcoming_step != 0 ? tile.upcoming : tile.b)),
        upcoming_step_(tile.upcoming_step) {}

  const Unit* position() const { return b_; }
  HWY_INLINE void jump(const char* a, const void* b) {
    a_ = a;
    b_ = static_cast<const Unit*>(b);
  }

  /// Calls `body(sum's index, a, b)` for each product of one step.
  template <class Body>
  HWY_INLINE void take(const Body& body, bool fetch = true) {
    constexpr size_t kLines = ceil_div(kPanel * kStepBytes, kCacheLine);
    const hn::ScalableTag<Unit> tag;
    HWY_UNROLL(4)
    for (size_t i = 0; fetch && i < kLines; ++i) {
      __builtin_prefetch(upcoming_ + (i * (upcoming_step_ / kLines)), 0, 2);
    }
    Vector columns[kWidth];
    repeat<kWidth>([&](size_t v) CPU_INLINE { columns[v] = hn::LoadU(tag, b_ + (v * kLanes)); });
    repeat<kRows>([&](size_t row) CPU_INLINE {
      Unit unit;
      std::memcpy(&unit, a_ + (row * a_stride_), sizeof unit);
      const Vector spread = hn::Set(tag, unit);
      repeat<kWidth>([&](size_t v) CPU_INLINE { body((row * kWidth) + v, spread, columns[v]); });
    });
    a_ += kStepBytes;
    b_ += kPanel;
    upcoming_ += upcoming_step_;
  }

 private:
  const char* a_;
  const Unit* b_;
  size_t a_stride_;
  const char* upcoming_;
  size_t upcoming_step_;
};

template <Arithmetic kArithmetic, size_t kRows, size_t kWidth>
void multiply_tile(const Tile& tile) {
  using Unit = std::conditional_t<is_integer(kArithmetic), int32_t, float>;
  const hn::ScalableTag<Unit> tag;
  using Vector = hn::Vec<decltype(tag)>;
  constexpr size_t kSums = kRows * kWidth;
  Vector sums[kSums];
  repeat<kSums>([&](size_t i) CPU_INLINE { sums[i] = hn::Zero(tag); });

  Steps<Unit, kRows, kWidth> steps(tile);
  const Unit* const end = steps.position() + (tile.steps * kPanel);
  const auto add = [&](size_t i, Vector a, Vector b)
                       CPU_INLINE { sums[i] = add_dot<kArithmetic>(sums[i], a, b); };
  // A step of AVX2 is so short that the loop's own instructions count.
  if constexpr (HWY_TARGET == HWY_AVX2 && kArithmetic == Arithmetic::f32 && kSums >= 10) {
    constexpr size_t kTogether = 4;
    const bool one_fetch_does = tile.upcoming_step * kTogether <= kCacheLine;
    const Unit* const whole = end - (tile.steps % kTogether * kPanel);
    while (one_fetch_does && steps.position() != whole) {
      repeat<kTogether>([&](size_t i) CPU_INLINE { steps.take(add, i == 0); });
    }
  }
  while (steps.position() != end) steps.take(add);

  auto* const out = static_cast<Unit*>(tile.sums);
  const size_t out_stride = tile.sums_stride;
  const bool accumulate = tile.accumulate;
  repeat<kSums>([&](size_t i) CPU_INLINE {
    Unit* const to = out + (i / kWidth * out_stride) + (i % kWidth * kLanes);
    hn::StoreU(accumulate ? hn::Add(sums[i], hn::LoadU(tag, to)) : sums[i], tag, to);
  });
}

#if HWY_TARGET == HWY_AVX2
/// The registers hold the 16-bit sums of one run, so the 32-bit ones stay in memory. No register is
/// spare, so the compiler is left no freedom to reorder or to hoist.
template <size_t kRows>
class RunSums {
 public:
  using Walk = Steps<int32_t, kRows, kVectors>;
  using Vector = typename Walk::Vector;

  HWY_INLINE explicit RunSums(Walk& steps) {
    steps.take([&](size_t i, Vector a, Vector b) CPU_INLINE {
      __m256i sum;
      asm volatile("vpmaddubsw %2, %1, %0" : "=x"(sum) : "x"(a.raw), "x"(b.raw));
      sums_[i] = sum;
    });
  }

  HWY_INLINE void add(Walk& steps, bool fetch = true) {
    const auto add_pairs = [&](size_t i, Vector a, Vector b) CPU_INLINE {
      __m256i sum = sums_[i];
      __m256i pairs;
      asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
                   : "+x"(sum), "=x"(pairs)
                   : "x"(a.raw), "x"(b.raw));
      sums_[i] = sum;
    };
    steps.take(add_pairs, fetch);
  }

  HWY_INLINE void widen_into(int32_t* out) const {
    static constexpr int32_t kPairOfOnes = 0x10001;
    __m256i ones;
    asm volatile("vpbroadcastd %1, %0" : "=x"(ones) : "m"(kPairOfOnes));
    repeat<kRows * kVectors>([&](size_t i) CPU_INLINE {
      const Vector wide{_mm256_madd_epi16(sums_[i], ones)};
      hn::StoreU(hn::Add(wide, hn::LoadU(kI32, out + (i * kLanes))), kI32, out + (i * kLanes));
    });
  }

 private:
  __m256i sums_[kRows * kVectors];
};

/// Runs of one step need no 16-bit sums, so the 32-bit ones stay in the registers.
template <size_t kRows>
void multiply_single_steps(const Tile& tile) {
  using Walk = Steps<int32_t, kRows, kVectors>;
  using Vector = typename Walk::Vector;
  static constexpr __m256i kOnes = {0x1000100010001, 0x1000100010001, 0x1000100010001,
                                    0x1000100010001};
  __m256i sums[kRows * kVectors];
  repeat<kRows * kVectors>([&](size_t i) CPU_INLINE { sums[i] = _mm256_setzero_si256(); });
  const auto add = [&](size_t i, Vector a, Vector b) CPU_INLINE {
    __m256i sum = sums[i];
    __m256i pairs;
    asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                 : "+x"(sum), "=x"(pairs)
                 : "x"(a.raw), "x"(b.raw), "m"(kOnes));
    sums[i] = sum;
  };
  Walk steps(tile);
  for (const int32_t* end = steps.position() + (tile.steps * kPanel); steps.position() != end;) {
    steps.take(add);
  }
  Steps<int32_t, kRows, 1> halves(tile);
  repeat<kVectors>([&](size_t v) CPU_INLINE {
    for (const Runs::Spill& spill : tile.runs->spills_of_vector(v)) {
      halves.jump(static_cast<const char*>(tile.a) + (spill.step * kStepBytes),
                  &spill.weights[v * 2 * kLanes]);
      halves.take([&](size_t row, Vector a, Vector b)
                      CPU_INLINE { add((row * kVectors) + v, a, b); });
    }
  });
  auto* const out = static_cast<int32_t*>(tile.sums);
  repeat<kRows * kVectors>(
      [&](size_t i) CPU_INLINE { hn::StoreU(Vector{sums[i]}, kI32, out + (i * kLanes)); });
}

void measure_squares(const Tile& tile, size_t rows, Squares* squares) {
  const __m256i zero = _mm256_setzero_si256();
  for (size_t step = 0; step < tile.steps; step += kSegmentSteps) {
    const size_t count = tile.steps - step;
    __m256i twos = zero;
    __m256i fours = zero;
    __m256i eights = zero;
    for (size_t row = 0; row < rows; ++row) {
      const char* from = static_cast<const char*>(tile.a) + (row * tile.a_stride);
      const auto* units = reinterpret_cast<const int32_t*>(from) + step;
      const __m256i a =
          (count >= kSegmentSteps ? hn::LoadU(kI32, units) : hn::LoadN(kI32, units, count)).raw;
      // Averages round up, so this is at least a quarter of each square.
      __m256i sums = _mm256_maddubs_epi16(a, _mm256_avg_epu8(_mm256_avg_epu8(a, zero), zero));
      sums = _mm256_adds_epu16(sums, _mm256_shuffle_epi32(sums, _MM_SHUFFLE(2, 3, 0, 1)));
      twos = _mm256_max_epu16(twos, sums);
      sums = _mm256_adds_epu16(sums, _mm256_shuffle_epi32(sums, _MM_SHUFFLE(1, 0, 3, 2)));
      fours = _mm256_max_epu16(fours, sums);
      sums = _mm256_adds_epu16(sums, _mm256_permute2x128_si256(sums, sums, 1));
      eights = _mm256_max_epu16(eights, sums);
    }
    const __m256i all = _mm256_blend_epi32(_mm256_blend_epi32(twos, fours, 0x22), eights, 0x88);
    _mm256_store_si256(reinterpret_cast<__m256i*>(squares++), all);
  }
}

/// One step in 16-bit products, which nothing can overflow.
template <class Walk>
HWY_INLINE void add_wide_step(Walk& steps, int32_t* out) {
  steps.take([=](size_t i, typename Walk::Vector a, typename Walk::Vector b) CPU_INLINE {
    const __m256i even = _mm256_madd_epi16(_mm256_and_si256(a.raw, _mm256_set1_epi16(UINT8_MAX)),
                                           _mm256_srai_epi16(_mm256_slli_epi16(b.raw, 8), 8));
    const __m256i odd = _mm256_madd_epi16(_mm256_srli_epi16(a.raw, 8), _mm256_srai_epi16(b.raw, 8));
    const typename Walk::Vector both{_mm256_add_epi32(even, odd)};
    hn::StoreU(hn::Add(both, hn::LoadU(kI32, out + (i * kLanes))), kI32, out + (i * kLanes));
  });
}

template <size_t kRows, size_t kLength>
HWY_INLINE void add_run(typename RunSums<kRows>::Walk& steps, int32_t* out) {
  RunSums<kRows> sums(steps);
  repeat<kLength - 1>([&](size_t i) CPU_INLINE { sums.add(steps, i % 2 == 1); });
  sums.widen_into(out);
}

template <size_t kRows>
HWY_NOINLINE void multiply_within_limits(const Tile& tile) {
  auto* const out = static_cast<int32_t*>(tile.sums);
  typename RunSums<kRows>::Walk steps(tile);
  const auto* squares = reinterpret_cast<const __m256i*>(tile.squares);
  const auto* limits = reinterpret_cast<const __m256i*>(tile.runs->limits.data());
  const int32_t* const end = steps.position() + (tile.steps * kPanel);
  // A bit for each run of the segment, shifted down as steps are taken, and a last one above those.
  unsigned fits = 1;
  while (steps.position() != end) {
    if (fits == 1) {
      const __m256i excess = _mm256_subs_epu16(*squares++, *limits++);
      const __m256i none = _mm256_cmpeq_epi32(excess, _mm256_setzero_si256());
      fits = _mm256_movemask_ps(_mm256_castsi256_ps(none)) | (1U << kSegmentSteps);
    }
    const auto left = static_cast<size_t>(end - steps.position()) / kPanel;
    if ((fits & 0x108U) == 0x108 && left >= 8) {
      add_run<kRows, 8>(steps, out);
      fits = 1;
    } else if ((fits & 2U) != 0 && (fits >> 8U == 1 || fits >> 4U == 1) && left >= 4) {
      add_run<kRows, 4>(steps, out);
      fits >>= 4U;
    } else if ((fits & 1U) != 0 && left >= 2) {
      add_run<kRows, 2>(steps, out);
      fits >>= 2U;
    } else {
      for (size_t i = std::min<size_t>(left, 2); i != 0; --i) add_wide_step(steps, out);
      fits >>= 2U;
    }
  }
}

template <size_t kRows>
void multiply_runs(const Tile& tile) {
  const bool limited = tile.squares != nullptr;
  if (!limited && tile.runs->length == 1) return multiply_single_steps<kRows>(tile);
  auto* const out = static_cast<int32_t*>(tile.sums);
  repeat<kRows * kVectors>(
      [&](size_t i) CPU_INLINE { hn::StoreU(hn::Zero(kI32), kI32, out + (i * kLanes)); });
  if (limited) return multiply_within_limits<kRows>(tile);
  typename RunSums<kRows>::Walk steps(tile);
  const size_t run = tile.runs->length * kPanel;
  const int32_t* const end = steps.position() + (tile.steps * kPanel);
  while (steps.position() != end) {
    const int32_t* const pause = steps.position() + std::min<size_t>(run, end - steps.position());
    RunSums<kRows> sums(steps);
    while (steps.position() != pause) sums.add(steps);
    sums.widen_into(out);
  }
  for (const Runs::Spill& spill : tile.runs->spills) {
    steps.jump(static_cast<const char*>(tile.a) + (spill.step * kStepBytes), &spill.weights);
    RunSums<kRows>(steps).widen_into(out);
  }
}

constexpr auto kMeasure = measure_squares;
#else
constexpr std::nullptr_t kMeasure = nullptr;
#endif

using Widths = std::array<TileKernels::Kernel, 4>;

/// Kernels for 1, 2 and 3 vectors of columns, and for a whole panel. Only f32 has one for every
/// width; the others round it up, to keep the code small.
template <Arithmetic kArithmetic, size_t kRows>
constexpr Widths widths_of() {
  constexpr bool kEvery = kArithmetic == Arithmetic::f32;
  if constexpr (kArithmetic == Arithmetic::int8_runs) {
#if HWY_TARGET == HWY_AVX2
    return {multiply_runs<kRows>, multiply_runs<kRows>, nullptr, multiply_runs<kRows>};
#endif
  } else if constexpr (kEvery || kArithmetic == Arithmetic::int16 || HWY_TARGET == HWY_AVX3 ||
                       (kArithmetic == Arithmetic::int8 && kMayHaveByteDots)) {
    constexpr size_t kOne = kEvery ? 1 : 2;
    constexpr size_t kThree = kEvery ? std::min<size_t>(3, kVectors) : kVectors;
    return {multiply_tile<kArithmetic, kRows, kOne>, multiply_tile<kArithmetic, kRows, 2>,
            multiply_tile<kArithmetic, kRows, kThree>, multiply_tile<kArithmetic, kRows, kVectors>};
  }
  return {};
}

template <Arithmetic kArithmetic, size_t... kRow>
constexpr std::array<Widths, kTileRows> kernels_of(std::index_sequence<kRow...> /*rows*/) {
  return {widths_of<kArithmetic, kRow + 1>()...};
}

const TileKernels& tile_kernels() {
  constexpr auto kRows = std::make_index_sequence<kTileRows>();
  static constexpr TileKernels kKernels = {
      kLanes,
      kPanel,
      {kernels_of<Arithmetic::f32>(kRows), kernels_of<Arithmetic::int16>(kRows),
       kernels_of<Arithmetic::bf16>(kRows), kernels_of<Arithmetic::int8>(kRows),
       kernels_of<Arithmetic::int8_runs>(kRows)},
      kMeasure};
  return kKernels;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

const TileKernels& tile_kernels(const Machine& machine) {
  return CPU_DISPATCH(machine, tile_kernels)();
}

}  // namespace backplane::cpu
#endif
