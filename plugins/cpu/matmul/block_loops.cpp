// Each 32-bit lane is one column, so nothing is summed across a vector. A step multiplies four
// unsigned weight codes of each column by four signed codes of a row. The eight steps of a chunk
// are summed as integers, which is exact, and then scaled into an f32 total. Without dot products
// the steps are summed in 16 bits, which 16 products of 4-bit codes cannot overflow: 16 * 15 * 127
// < 2^15. Only VNNI takes 8-bit codes whole. Elsewhere their two halves are multiplied apart.
#include "matmul/block_loops.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/block_loops.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::Vec<decltype(kI32)>;

constexpr size_t kVectors = panel_vectors(HWY_REGISTERS);
constexpr size_t kPanel = kVectors * kLanes;
constexpr size_t kSteps = kChunkDepth / kStepBytes;
constexpr hn::Repartition<int16_t, FloatTag> kI16;

template <bool kDots>
constexpr bool kWholeBytes = kDots && kDotsMixSigns;

/// The sum of a chunk's steps.
template <bool kDots>
class Dot {
 public:
  /// Step 0 starts the sum.
  HWY_INLINE void add(size_t step, Ints weights, Ints activations) {
    if (step == 0) sum_ = hn::Zero(kI32);
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
    auto raw = sum_.raw;
    if constexpr (kDots && HWY_TARGET == HWY_AVX3) {
      asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(activations.raw));
    } else if constexpr (kDots) {
      asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(weights.raw), "x"(activations.raw));
    } else {
      raw = with_pairs(weights, activations).raw;
      // Keeps the compiler from regrouping the sums, which would need more registers than there
      // are.
      asm("" : "+v"(raw));
    }
    sum_ = Ints{raw};
#elif HWY_ARCH_ARM_A64
    int32x4_t raw = sum_.raw;
    if constexpr (kDots) {
      asm(CPU_WITH_DOTPROD "sdot %0.4s, %1.16b, %2.16b"
          : "+w"(raw)
          : "w"(weights.raw), "w"(activations.raw));
    } else {
      const int8x16_t w = vreinterpretq_s8_s32(weights.raw);
      const int8x16_t a = vreinterpretq_s8_s32(activations.raw);
      const int16x8_t pairs =
          vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(a)), vmull_high_s8(w, a));
      raw = vreinterpretq_s32_s16(vaddq_s16(vreinterpretq_s16_s32(raw), pairs));
    }
    sum_ = Ints{raw};
#else
    sum_ = with_pairs(weights, activations);
#endif
  }

  HWY_INLINE Ints total(int16_t factor = 1) const {
    if (kDots) return factor == 1 ? sum_ : hn::Mul(sum_, hn::Set(kI32, factor));
    return hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, sum_), hn::Set(kI16, factor));
  }

 private:
  HWY_INLINE Ints with_pairs(Ints weights, Ints activations) const {
    const auto pairs =
        hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(hn::Repartition<uint8_t, FloatTag>(), weights),
                                   hn::BitCast(hn::Repartition<int8_t, FloatTag>(), activations));
    return hn::BitCast(kI32, hn::Add(hn::BitCast(kI16, sum_), pairs));
  }

  Ints sum_;
};

HWY_INLINE Ints spread(const Chunk& chunk, size_t step) {
  int32_t codes = 0;
  std::memcpy(&codes, chunk.codes + (step * kStepBytes), sizeof codes);
  return hn::Set(kI32, codes);
}

HWY_INLINE Ints load_word(const std::byte* codes, size_t word, size_t vector) {
  return hn::LoadU(kI32,
                   reinterpret_cast<const int32_t*>(codes) + (word * kPanel) + (vector * kLanes));
}

HWY_INLINE Ints low_halves(Ints bytes) { return hn::And(bytes, hn::Set(kI32, 0x0f0f0f0f)); }
HWY_INLINE Ints high_halves(Ints bytes) { return low_halves(hn::ShiftRight<4>(bytes)); }

HWY_INLINE Floats load_as(DType dtype, const std::byte* from, size_t vector) {
  const size_t at = vector * kLanes;
  if (dtype == DType::bf16) return load(reinterpret_cast<const hwy::bfloat16_t*>(from) + at);
  if (dtype == DType::f16) return load(reinterpret_cast<const hwy::float16_t*>(from) + at);
  return load(reinterpret_cast<const float*>(from) + at);
}

/// A chunk's product, but for the weights' scale. `zero` is their zero point over kUsualZero.
template <bool kZeros>
HWY_INLINE Floats rescale(Ints dot, const Chunk& chunk, Floats zero) {
  const Floats offset = kZeros ? hn::Mul(splat(chunk.offset), zero) : splat(chunk.offset);
  return hn::MulAdd(hn::ConvertTo(kF32, dot), splat(chunk.scale), offset);
}

/// Rounds `count` chunks that share a scale.
HWY_INLINE void quantize_block(const float* x, size_t count, Chunk* to, size_t stride) {
  constexpr float kLargestCode = 127;
  constexpr float kLeastPeak = 0x1p-120F;  // So that its reciprocal is finite.
  // Magnitudes are compared by their bits, so that a NaN wins and reaches the scale.
  Ints bits = hn::BitCast(kI32, splat(kLeastPeak));
  for (size_t i = 0; i < count * kChunkDepth; i += kChunkDepth) {
    repeat<kChunkDepth / kLanes>([&](size_t v) CPU_INLINE {
      bits = hn::Max(bits, hn::BitCast(kI32, hn::Abs(load(x + i + (v * kLanes)))));
    });
  }
  const Floats peak = hn::BitCast(kF32, hn::MaxOfLanes(kI32, bits));
  const Floats factor = hn::Div(splat(kLargestCode), peak);
  const float scale = hn::GetLane(peak) / kLargestCode;
  const hn::Rebind<int8_t, FloatTag> bytes;
  for (size_t i = 0; i < count; ++i, x += kChunkDepth, to += stride) {
    Ints sum = hn::Zero(kI32);
    repeat<kChunkDepth / kLanes>([&](size_t v) CPU_INLINE {
      const Ints code = hn::NearestInt(hn::Mul(load(x + (v * kLanes)), factor));
      sum = hn::Add(sum, code);
      hn::StoreU(hn::DemoteTo(bytes, code), bytes, to->codes + (v * kLanes));
    });
    to->scale = scale;
    to->offset = -kUsualZero * static_cast<float>(hn::ReduceSum(kI32, sum)) * scale;
  }
}

float inverse_rms(const float* x, size_t count, float epsilon) {
  double total = 0;
  for (size_t first = 0; first < count; first += kLargestBlock) {
    Floats sum = splat(0);
    for_each_vector(std::min(kLargestBlock, count - first), [&](size_t i, size_t lanes) CPU_INLINE {
      sum = hn::MulAdd(load(x + first + i, lanes), load(x + first + i, lanes), sum);
    });
    total += hn::ReduceSum(kF32, sum);
  }
  return 1 / std::sqrt(static_cast<float>(total / static_cast<double>(count)) + epsilon);
}

void quantize(const BlockInput& input, size_t row, const BlockWeights& b, Chunk* to,
              size_t stride) {
  const size_t block = b.block;
  const size_t chunks = block / kChunkDepth;
  const float* x = input.x + (row * b.depth);
  const float* factors = input.factors + (row * input.factor_stride);
  const Floats common = splat(input.epsilon ? inverse_rms(x, b.depth, *input.epsilon) : 1);
  alignas(kCacheLine) float piece[kLargestBlock];
  for (size_t first = 0; first < b.depth; first += kLargestBlock) {
    const size_t count = std::min(kLargestBlock, b.depth - first);
    for_each_vector(count, [&](size_t i, size_t lanes) CPU_INLINE {
      const Floats value = load(x + first + i, lanes);
      store(factors == nullptr ? value
                               : hn::Mul(hn::Mul(value, common), load(factors + first + i, lanes)),
            piece + i);
    });
    if (count % block != 0) std::fill(piece + count, piece + kLargestBlock, 0.0F);
    for (size_t i = 0; i < count; i += block, to += chunks * stride) {
      quantize_block(piece + i, chunks, to, stride);
    }
  }
}

template <bool kDots, size_t kBits>
HWY_INLINE Ints dot_packed(const Chunk& a, const std::byte* codes, size_t vector) {
  Dot<kDots> low;
  Dot<kDots> high;
  repeat<kSteps * kBits / 8>([&](size_t w) CPU_INLINE {
    const Ints word = load_word(codes, w, vector);
    if constexpr (kBits == 4) {
      low.add(2 * w, low_halves(word), spread(a, 2 * w));
      low.add((2 * w) + 1, high_halves(word), spread(a, (2 * w) + 1));
    } else if constexpr (kWholeBytes<kDots>) {
      low.add(w, word, spread(a, w));
    } else {
      low.add(w, low_halves(word), spread(a, w));
      high.add(w, high_halves(word), spread(a, w));
    }
  });
  if constexpr (kBits == 8 && !kWholeBytes<kDots>) return hn::Add(low.total(), high.total(16));
  return low.total();
}

template <bool kDots, size_t kBits, bool kZeros>
void multiply_token_as(const Chunk* token, const BlockWeights& b, size_t panel, size_t count,
                       float* sums) {
  constexpr size_t kChunkBytes = kPanel * kChunkDepth * kBits / 8;
  const size_t scales_offset = b.scales_offset();
  const size_t zeros_offset = b.zeros_offset();
  const size_t record_bytes = b.record_bytes();
  const DType scale_dtype = b.scale_dtype;
  const Chunk* const end = token + b.chunks();
  const std::byte* record = b.record(panel, 0);
  for (size_t i = 0; i < count; ++i, sums += kPanel) {
    Floats totals[kVectors];
    repeat<kVectors>([&](size_t v) CPU_INLINE { totals[v] = splat(0); });
    for (const Chunk* a = token; a != end; record += record_bytes) {
      const std::byte* const scales = record + scales_offset;
      for (const std::byte* codes = record; codes != scales; codes += kChunkBytes, ++a) {
        repeat<(kChunkBytes / kCacheLine) + ceil_div(kPanel, 16)>([&](size_t line) CPU_INLINE {
          __builtin_prefetch(codes + kFetchAhead + (line * kCacheLine));
        });
        repeat<kVectors>([&](size_t v) CPU_INLINE {
          const Floats zero = kZeros ? load_as(DType::bf16, record + zeros_offset, v) : splat(1);
          const Floats product = rescale<kZeros>(dot_packed<kDots, kBits>(*a, codes, v), *a, zero);
          totals[v] = hn::MulAdd(product, load_as(scale_dtype, scales, v), totals[v]);
        });
      }
    }
    repeat<kVectors>([&](size_t v) CPU_INLINE { store(totals[v], sums + (v * kLanes)); });
  }
}

template <bool kDots>
void multiply_token(const Chunk* a, const BlockWeights& b, size_t panel, size_t count,
                    float* sums) {
  if (b.bits == 8) return multiply_token_as<kDots, 8, true>(a, b, panel, count, sums);
  if (b.has_zeros) return multiply_token_as<kDots, 4, true>(a, b, panel, count, sums);
  multiply_token_as<kDots, 4, false>(a, b, panel, count, sums);
}

/// A chunk of a panel with a byte for each code, which the tiles of a prompt then share.
struct alignas(kCacheLine) Expanded {
  int32_t codes[kSteps][kPanel];
  float scales[kPanel];
  float zeros[kPanel];
};

/// So many stay in the L1 cache beside the sums.
constexpr size_t kSlabChunks = (size_t{12} << 10U) / sizeof(Expanded);

/// Which part of each code is expanded.
enum class Part { whole, low_half, high_half };

HWY_INLINE void expand(const BlockWeights& b, const std::byte* panel, size_t chunk, Part part,
                       Expanded& to) {
  const size_t depth = chunk * kChunkDepth;
  const std::byte* record = panel + ((depth >> std::countr_zero(b.block)) * b.record_bytes());
  const std::byte* codes = record + ((depth & (b.block - 1)) / kChunkDepth * b.chunk_bytes());
  repeat<kVectors>([&](size_t v) CPU_INLINE {
    const auto put = [&](size_t step, Ints bytes)
                         CPU_INLINE { hn::Store(bytes, kI32, to.codes[step] + (v * kLanes)); };
    Floats scale = load_as(b.scale_dtype, record + b.scales_offset(), v);
    Floats zero = b.has_zeros ? load_as(DType::bf16, record + b.zeros_offset(), v) : splat(1);
    if (b.bits == 4) {
      repeat<kSteps / 2>([&](size_t w) CPU_INLINE {
        put(2 * w, low_halves(load_word(codes, w, v)));
        put((2 * w) + 1, high_halves(load_word(codes, w, v)));
      });
    }
    for (size_t w = 0; b.bits == 8 && w < kSteps; ++w) {
      const Ints word = load_word(codes, w, v);
      put(w, part == Part::whole      ? word
             : part == Part::low_half ? low_halves(word)
                                      : high_halves(word));
    }
    // The high halves count 16 times, and take the whole zero point.
    if (part == Part::low_half) zero = splat(0);
    if (part == Part::high_half) {
      scale = hn::Mul(scale, splat(16));
      zero = hn::Mul(zero, splat(1.0F / 16));
    }
    store(scale, to.scales + (v * kLanes));
    store(zero, to.zeros + (v * kLanes));
  });
}

/// Adds to `sums`, and meanwhile fetches a cache line from `upcoming` on for each chunk.
template <bool kDots, bool kZeros, size_t kRows>
HWY_NOINLINE void multiply_tile(const Chunk* a, std::span<const Expanded> slab,
                                const std::byte* upcoming, float* HWY_RESTRICT sums) {
  for (const Expanded& b : slab) {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += kCacheLine;
    Dot<kDots> dots[kRows][kVectors];
    repeat<kSteps>([&](size_t step) CPU_INLINE {
      Ints weights[kVectors];
      repeat<kVectors>(
          [&](size_t v) CPU_INLINE { weights[v] = hn::Load(kI32, b.codes[step] + (v * kLanes)); });
      repeat<kRows>([&](size_t row) CPU_INLINE {
        const Ints activations = spread(a[row], step);
        repeat<kVectors>([&](size_t v)
                             CPU_INLINE { dots[row][v].add(step, weights[v], activations); });
      });
    });
    repeat<kRows * kVectors>([&](size_t i) CPU_INLINE {
      const size_t row = i / kVectors;
      const size_t column = i % kVectors * kLanes;
      const Floats product =
          rescale<kZeros>(dots[row][i % kVectors].total(), a[row], load(b.zeros + column));
      float* sum = sums + (i * kLanes);
      store(hn::MulAdd(product, load(b.scales + column), load(sum)), sum);
    });
    a += kTileRows;
  }
}

template <bool kDots, bool kZeros>
constexpr std::array kTiles = {multiply_tile<kDots, kZeros, 2>, multiply_tile<kDots, kZeros, 4>,
                               multiply_tile<kDots, kZeros, kTileRows>};

template <bool kDots>
void multiply_prompt(const Chunk* a, size_t rows, const BlockWeights& b, size_t panel,
                     float* sums) {
  const size_t chunks = b.chunks();
  const size_t step = ceil_div(chunks, ceil_div(chunks, kSlabChunks));
  const auto& tiles = b.has_zeros ? kTiles<kDots, true> : kTiles<kDots, false>;
  const size_t chunk_bytes = b.record_bytes() * kChunkDepth / b.block;
  const std::byte* const start = b.record(panel, 0);
  Expanded slab[kSlabChunks];
  std::fill_n(sums, rows * kPanel, 0.0F);
  for (size_t first = 0; first < chunks; first += step) {
    const size_t count = std::min(step, chunks - first);
    const auto multiply = [&](Part part) CPU_INLINE {
      for (size_t i = 0; i < count; ++i) expand(b, start, first + i, part, slab[i]);
      const std::byte* upcoming = start + ((first + count) * chunk_bytes);
      for (size_t row = 0; row < rows; row += kTileRows) {
        const size_t fetched = std::min(row / kTileRows * kCacheLine, chunk_bytes) * count;
        tiles[(std::min(kTileRows, rows - row) / 2) - 1](a + (row * chunks) + (first * kTileRows),
                                                         {slab, count}, upcoming + fetched,
                                                         sums + (row * kPanel));
      }
    };
    const bool splits = b.bits == 8 && !kWholeBytes<kDots>;
    for (const Part part : {Part::whole, Part::low_half, Part::high_half}) {
      if (splits != (part == Part::whole)) multiply(part);
    }
  }
}

template <bool kDots>
constexpr BlockLoops kLoops = {quantize, multiply_token<kDots>, multiply_prompt<kDots>};

const BlockLoops& block_loops(bool dots) { return dots ? kLoops<kMayHaveByteDots> : kLoops<false>; }

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

const BlockLoops& block_loops(const Machine& machine) {
  return CPU_DISPATCH(machine, block_loops)(machine.instructions().byte_dots);
}

}  // namespace backplane::cpu
#endif
