#include "matmul/tile.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/tile.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr size_t kLanes = hn::MaxLanes(hn::ScalableTag<float>());
constexpr size_t kVectors = panel_vectors(HWY_REGISTERS);
constexpr size_t kPanel = kVectors * kLanes;
static_assert(kPanel <= kMaxPanel);

template <Arithmetic kArithmetic, class V>
HWY_INLINE void add_dot(V& sum, V a, V b) {
  if constexpr (kArithmetic == Arithmetic::f32) {
    sum = hn::MulAdd(a, b, sum);
  } else if constexpr (kArithmetic == Arithmetic::int16) {
    const hn::ScalableTag<int16_t> pairs;
    sum = hn::Add(sum, hn::WidenMulPairwiseAdd(hn::DFromV<V>(), hn::BitCast(pairs, a),
                                               hn::BitCast(pairs, b)));
  }
#if HWY_TARGET == HWY_AVX3
  // Spelled out so that one AVX-512 target serves processors with either, both or neither.
  if constexpr (kArithmetic == Arithmetic::bf16) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (kArithmetic == Arithmetic::int8) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#endif
}

template <Arithmetic kArithmetic, size_t kRows, size_t kWidth>
void multiply_tile(const Tile& tile) {
  using Unit = std::conditional_t<is_integer(kArithmetic), int32_t, float>;
  const hn::ScalableTag<Unit> tag;
  using Vector = hn::Vec<decltype(tag)>;
  constexpr size_t kSums = kRows * kWidth;
  auto* const out = static_cast<Unit*>(tile.sums);
  const size_t out_stride = tile.sums_stride;
  Vector sums[kSums];
  HWY_UNROLL(24)
  for (size_t i = 0; i < kSums; ++i) sums[i] = hn::Zero(tag);

  const auto* a = static_cast<const char*>(tile.a);
  const auto* b = static_cast<const Unit*>(tile.b);
  const Unit* const end = b + (tile.steps * kPanel);
  const size_t a_stride = tile.a_stride;
  const auto* upcoming = static_cast<const char*>(tile.upcoming_step != 0 ? tile.upcoming : b);
  const size_t upcoming_step = tile.upcoming_step;
  constexpr size_t kLines = ceil_div(kPanel * kStepBytes, 64);
  const size_t spacing = upcoming_step / kLines;
  for (; b != end; b += kPanel, a += kStepBytes, upcoming += upcoming_step) {
    HWY_UNROLL(4)
    for (size_t i = 0; i < kLines; ++i) __builtin_prefetch(upcoming + (i * spacing), 0, 2);
    Vector columns[kWidth];
    HWY_UNROLL(4)
    for (size_t v = 0; v < kWidth; ++v) columns[v] = hn::LoadU(tag, b + (v * kLanes));
    HWY_UNROLL(6)
    for (size_t row = 0; row < kRows; ++row) {
      Unit unit;
      std::memcpy(&unit, a + (row * a_stride), sizeof unit);
      const Vector spread = hn::Set(tag, unit);
      HWY_UNROLL(4)
      for (size_t v = 0; v < kWidth; ++v) {
        add_dot<kArithmetic>(sums[(row * kWidth) + v], spread, columns[v]);
      }
    }
  }

  const bool accumulate = tile.accumulate;
  HWY_UNROLL(24)
  for (size_t i = 0; i < kSums; ++i) {
    Unit* const to = out + (i / kWidth * out_stride) + (i % kWidth * kLanes);
    hn::StoreU(accumulate ? hn::Add(sums[i], hn::LoadU(tag, to)) : sums[i], tag, to);
  }
}

/// Only f32 has a kernel for every width; the others round it up, to keep the code small.
template <Arithmetic kArithmetic, size_t... kRow>
constexpr auto kernels_of(std::index_sequence<kRow...> /*rows*/) {
  constexpr bool kEvery = kArithmetic == Arithmetic::f32;
  return std::array{std::array<TileKernels::Kernel, 4>{
      multiply_tile < kArithmetic, kRow + 1, kEvery ? 1 : 2 >,
      multiply_tile<kArithmetic, kRow + 1, 2>, multiply_tile < kArithmetic, kRow + 1,
      kEvery ? std::min<size_t>(3, kVectors) : kVectors >,
      multiply_tile<kArithmetic, kRow + 1, kVectors>}...};
}

const TileKernels& tile_kernels() {
  constexpr auto kRows = std::make_index_sequence<kTileRows>();
  static constexpr TileKernels kKernels = {
      kLanes,
      kPanel,
      {kernels_of<Arithmetic::f32>(kRows), kernels_of<Arithmetic::int16>(kRows),
#if HWY_TARGET == HWY_AVX3
       kernels_of<Arithmetic::bf16>(kRows), kernels_of<Arithmetic::int8>(kRows)
#endif
      }};
  return kKernels;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

HWY_EXPORT(tile_kernels);

const TileKernels& tile_kernels(const Machine& machine) {
  return CPU_DISPATCH(machine, tile_kernels)();
}

}  // namespace backplane::cpu
#endif
