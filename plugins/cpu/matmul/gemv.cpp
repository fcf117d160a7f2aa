// B is read as packed: [panel][row][column], where a byte of nibbles has two rows. The sums of a
// panel's padding are stored too.
#include "matmul/gemv.hpp"

#include <algorithm>

#include "base/simd.hpp"
#include "matmul/blocks.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/gemv.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

constexpr size_t kVectors = panel_vectors(HWY_REGISTERS);
constexpr size_t kPanel = kVectors * kLanes;
/// How far ahead each stream is fetched, in bytes.
constexpr size_t kLead = 512;
/// A sum starts afresh after this many rows, lest it drift.
constexpr size_t kLongestChain = 1024;

/// Adds row[0] times one vector of weights, and for nibbles, row[1] times the next.
template <Format kFormat>
HWY_INLINE Floats add_products(Floats sum, const Floats (&row)[2], const std::byte* weights,
                               const float* zero_points) {
  if constexpr (kFormat == Format::f32) {
    return hn::MulAdd(row[0], load(reinterpret_cast<const float*>(weights)), sum);
  } else if constexpr (kFormat == Format::f16) {
    return hn::MulAdd(row[0], load(reinterpret_cast<const hwy::float16_t*>(weights)), sum);
  } else if constexpr (kFormat == Format::bf16) {
    return hn::MulAdd(row[0], load(reinterpret_cast<const hwy::bfloat16_t*>(weights)), sum);
  } else {
    const auto* bytes = reinterpret_cast<const uint8_t*>(weights);
    const auto codes = hn::PromoteTo(kI32, hn::LoadU(hn::Rebind<uint8_t, FloatTag>(), bytes));
    const auto centred = [zero = load(zero_points)](auto code)
                             CPU_INLINE { return hn::Sub(hn::ConvertTo(kF32, code), zero); };
    if constexpr (kFormat == Format::bytes) return hn::MulAdd(row[0], centred(codes), sum);
    sum = hn::MulAdd(row[0], centred(hn::And(codes, hn::Set(kI32, 15))), sum);
    return hn::MulAdd(row[1], centred(hn::ShiftRight<4>(codes)), sum);
  }
}

template <Format kFormat, size_t kPanels>
void multiply_row(const float* row, const Panels& b, size_t panel, float* out) {
  constexpr bool kCoded = kFormat == Format::bytes || kFormat == Format::nibbles;
  constexpr size_t kRows = kFormat == Format::nibbles ? 2 : 1;
  constexpr size_t kVectorBytes = packed_bytes(kFormat, kRows, kLanes);
  constexpr size_t kSums = kPanels * kVectors;
  const size_t depth = b.depth;
  const size_t stride = b.panel_bytes;
  const size_t group = kCoded ? b.group : depth;
  const size_t factor_stride = kCoded ? ceil_div(depth, group) * 2 * kPanel : 0;
  const float* factors = b.factors + (panel * factor_stride);
  const std::byte* weights = b.memory.get() + (panel * stride);
  const size_t lead = std::min(kLead, stride);
  // Near its panel's end, a stream fetches the start of the panel that it will have next.
  const std::byte* const turn = weights + stride - lead;
  std::fill_n(out, kSums * kLanes, 0.0F);
  for (size_t first = 0, last = 0, group_end = group; first < depth; first = last) {
    if (first == group_end) {
      group_end += group;
      factors += 2 * kPanel;
    }
    last = std::min({first + kLongestChain, group_end, depth});
    const auto factors_of = [=](size_t i) CPU_INLINE {
      return kCoded ? factors + (i / kVectors * factor_stride) + (i % kVectors * kLanes) : nullptr;
    };
    Floats sums[kSums];
    repeat<kSums>([&](size_t i) CPU_INLINE { sums[i] = splat(0); });
    for (size_t k = first; k < last; k += kRows) {
      const Floats x[2] = {splat(row[k]), splat(kRows == 2 && k + 1 < depth ? row[k + 1] : 0)};
      const size_t ahead = lead + (weights < turn ? 0 : (kPanels - 1) * stride);
      repeat<kSums>([&](size_t i) CPU_INLINE {
        const size_t offset = i % kVectors * kVectorBytes;
        const std::byte* const at = weights + (i / kVectors * stride) + offset;
        if (offset % kCacheLine == 0) __builtin_prefetch(at + ahead);
        sums[i] = add_products<kFormat>(sums[i], x, at, kCoded ? factors_of(i) + kPanel : nullptr);
      });
      weights += kVectors * kVectorBytes;
    }
    repeat<kSums>([&](size_t i) CPU_INLINE {
      const Floats scale = kCoded ? load(factors_of(i)) : splat(1);
      store(hn::MulAdd(sums[i], scale, load(out + (i * kLanes))), out + (i * kLanes));
    });
  }
}

template <Format kFormat>
MultiplyRow kernel_of(size_t panels) {
  if (panels == kMostStreams) return multiply_row<kFormat, kMostStreams>;
  return panels == 2 ? multiply_row<kFormat, 2> : multiply_row<kFormat, 1>;
}

MultiplyRow row_kernel(Format format, size_t panels) {
  switch (format) {
    case Format::f32: return kernel_of<Format::f32>(panels);
    case Format::f16: return kernel_of<Format::f16>(panels);
    case Format::bf16: return kernel_of<Format::bf16>(panels);
    case Format::bytes: return kernel_of<Format::bytes>(panels);
    case Format::nibbles: return kernel_of<Format::nibbles>(panels);
    default: return nullptr;
  }
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

MultiplyRow row_kernel(const Machine& machine, Format format, size_t panels) {
  return CPU_DISPATCH(machine, row_kernel)(format, panels);
}

}  // namespace backplane::cpu
#endif
