#include "matmul/blocks.hpp"

#include <algorithm>
#include <cstring>

#include "base/simd.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/blocks.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::Vec<decltype(kI32)>;
using F16 = hwy::float16_t;
using BF16 = hwy::bfloat16_t;

constexpr size_t kPanel = panel_vectors(HWY_REGISTERS) * kLanes;

template <class Byte>
HWY_INLINE Ints load_bytes(const Byte* from) {
  return hn::PromoteTo(kI32, hn::LoadU(hn::Rebind<Byte, FloatTag>(), from));
}

/// Transposes the whole 4 by 4 blocks of a matrix whose columns are dense. Moves bits unchanged.
void gather_columns(const Matrix& from, float* to, size_t stride) {
  const hn::FixedTag<float, 4> tag;
  const hn::FixedTag<uint64_t, 2> wide;
  const size_t step = from.column_stride;
  for (size_t column = 0; column + 4 <= from.columns; column += 4) {
    const float* in = static_cast<const float*>(from.data) + (column * step);
    float* out = to + column;
    for (size_t row = 0; row + 4 <= from.rows; row += 4, in += 4, out += 4 * stride) {
      const auto c0 = hn::LoadU(tag, in);
      const auto c1 = hn::LoadU(tag, in + step);
      const auto c2 = hn::LoadU(tag, in + (2 * step));
      const auto c3 = hn::LoadU(tag, in + (3 * step));
      const auto low01 = hn::BitCast(wide, hn::InterleaveLower(tag, c0, c1));
      const auto low23 = hn::BitCast(wide, hn::InterleaveLower(tag, c2, c3));
      const auto high01 = hn::BitCast(wide, hn::InterleaveUpper(tag, c0, c1));
      const auto high23 = hn::BitCast(wide, hn::InterleaveUpper(tag, c2, c3));
      hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(wide, low01, low23)), tag, out);
      hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(wide, low01, low23)), tag, out + stride);
      hn::StoreU(hn::BitCast(tag, hn::InterleaveLower(wide, high01, high23)), tag,
                 out + (2 * stride));
      hn::StoreU(hn::BitCast(tag, hn::InterleaveUpper(wide, high01, high23)), tag,
                 out + (3 * stride));
    }
  }
}

template <class T>
void gather_as(const Matrix& from, float* to, size_t stride) {
  // Vectors do the first `done_columns` of the first `done_rows`.
  size_t done_rows = 0;
  size_t done_columns = 0;
  const auto* data = static_cast<const T*>(from.data);
  if (from.column_stride == 1) {
    done_rows = from.rows;
    done_columns = from.columns / kLanes * kLanes;
    for (size_t row = 0; row < done_rows; ++row) {
      const T* in = data + (row * from.row_stride);
      float* out = to + (row * stride);
      for (size_t i = 0; i < done_columns; i += kLanes) {
        if constexpr (sizeof(T) == 1) {
          store(hn::ConvertTo(kF32, load_bytes(in + i)), out + i);
        } else {
          store(load(in + i), out + i);
        }
      }
    }
  } else if (std::is_same_v<T, float> && from.row_stride == 1) {
    done_rows = from.rows / 4 * 4;
    done_columns = from.columns / 4 * 4;
    gather_columns(from, to, stride);
  }
  for (size_t row = done_columns == from.columns ? done_rows : 0; row < from.rows; ++row) {
    for (size_t column = row < done_rows ? done_columns : 0; column < from.columns; ++column) {
      const T element = data[(row * from.row_stride) + (column * from.column_stride)];
      to[(row * stride) + column] = hwy::ConvertScalarTo<float>(element);
    }
  }
}

void gather(const Matrix& from, float* to, size_t stride) {
  switch (from.dtype) {
    case DType::f16: return gather_as<F16>(from, to, stride);
    case DType::bf16: return gather_as<BF16>(from, to, stride);
    case DType::u8: return gather_as<uint8_t>(from, to, stride);
    case DType::i8: return gather_as<int8_t>(from, to, stride);
    default: return gather_as<float>(from, to, stride);
  }
}

/// Joins each `per_step` rows of a band into one row of 32-bit units.
void interleave(const float* band, size_t rows, Format format, int32_t shift, int32_t* to) {
  const size_t per_step = elements_per_step(static_cast<Arithmetic>(format));
  const int bits = static_cast<int>(32 / per_step);
  const hn::Rebind<BF16, FloatTag> halves;
  for (size_t row = 0; row < rows; row += per_step, to += kPanel) {
    for (size_t i = 0; i < kPanel; i += kLanes) {
      Ints unit = hn::Zero(kI32);
      for (size_t part = 0; part < per_step; ++part) {
        const Floats x = load(band + ((row + part) * kPanel) + i);
        const Ints code =
            format == Format::bf16_pairs
                ? hn::PromoteTo(kI32, hn::BitCast(hn::RebindToUnsigned<decltype(halves)>(),
                                                  hn::DemoteTo(halves, x)))
                : hn::And(hn::Add(hn::ConvertInRangeTo(kI32, x), hn::Set(kI32, shift)),
                          hn::Set(kI32, (1 << bits) - 1));
        unit = hn::Or(unit, hn::ShiftLeftSame(code, bits * static_cast<int>(part)));
      }
      hn::StoreU(unit, kI32, to + i);
    }
  }
}

void pack(const float* band, size_t rows, Format format, int32_t shift, void* to) {
  const size_t count = rows * kPanel;
  const hn::Rebind<uint8_t, FloatTag> bytes;
  if (format == Format::f32) {
    for (size_t i = 0; i < count; i += kLanes) store(load(band + i), static_cast<float*>(to) + i);
  } else if (format == Format::f16) {
    for (size_t i = 0; i < count; i += kLanes) store(load(band + i), static_cast<F16*>(to) + i);
  } else if (format == Format::bf16) {
    for (size_t i = 0; i < count; i += kLanes) store(load(band + i), static_cast<BF16*>(to) + i);
  } else if (format == Format::bytes) {
    for (size_t i = 0; i < count; i += kLanes) {
      const Ints code = hn::Add(hn::ConvertInRangeTo(kI32, load(band + i)), hn::Set(kI32, shift));
      hn::StoreU(hn::DemoteTo(bytes, code), bytes, static_cast<uint8_t*>(to) + i);
    }
  } else {
    interleave(band, rows, format, shift, static_cast<int32_t*>(to));
  }
}

void add_column_sums(const float* band, size_t rows, uint32_t* sums) {
  for (size_t i = 0; i < kPanel; i += kLanes) {
    Floats sum = splat(0);
    for (size_t row = 0; row < rows; ++row) sum = hn::Add(sum, load(band + (row * kPanel) + i));
    const auto whole = hn::BitCast(kU32, hn::ConvertInRangeTo(kI32, sum));
    hn::StoreU(hn::Add(hn::LoadU(kU32, sums + i), whole), kU32, sums + i);
  }
}

void dequantize(const Panels& b, size_t panel, size_t first, size_t rows, float* band) {
  const auto* codes = reinterpret_cast<const uint8_t*>(b.memory.get() + (panel * b.panel_bytes));
  const float* factors = b.factors + (panel * ceil_div(b.depth, b.group) * 2 * kPanel);
  for (size_t begin = first, group = first / b.group; begin < first + rows; ++group) {
    const size_t end = std::min(first + rows, (group + 1) * b.group);
    for (size_t i = 0; i < kPanel; i += kLanes) {
      const Floats scale = load(factors + (group * 2 * kPanel) + i);
      const Floats zero = load(factors + (group * 2 * kPanel) + kPanel + i);
      const auto put = [=](size_t row, Ints code) CPU_INLINE {
        const Floats weight = hn::Mul(hn::Sub(hn::ConvertTo(kF32, code), zero), scale);
        store(weight, band + ((row - first) * kPanel) + i);
      };
      if (b.format == Format::bytes) {
        for (size_t row = begin; row < end; ++row) put(row, load_bytes(codes + (row * kPanel) + i));
        continue;
      }
      for (size_t row = begin; row < end; row += 2) {
        const Ints both = load_bytes(codes + (row / 2 * kPanel) + i);
        put(row, hn::And(both, hn::Set(kI32, 15)));
        put(row + 1, hn::ShiftRight<4>(both));
      }
    }
    begin = end;
  }
}

void expand(const Panels& b, size_t panel, size_t row, size_t rows, float* band) {
  if (b.format == Format::unpacked) {
    const size_t columns = std::min(kPanel, b.columns - (panel * kPanel));
    for (size_t i = 0; columns % kLanes != 0 && i < rows; ++i) {
      store(splat(0), band + (i * kPanel) + (columns / kLanes * kLanes));
    }
    return gather(b.source.block(row, panel * kPanel, rows, columns), band, kPanel);
  }
  if (b.factors != nullptr) return dequantize(b, panel, row, rows, band);
  const void* from = b.memory.get() + (panel * b.panel_bytes) + packed_bytes(b.format, row, kPanel);
  const DType dtype = b.format == Format::f16 ? DType::f16 : DType::bf16;
  gather(Matrix::dense(from, dtype, 1, rows * kPanel), band, 0);
}

void widen_range(const float* x, size_t count, float& low, float& high) {
  Floats lows[2] = {splat(low), splat(low)};
  Floats highs[2] = {splat(high), splat(high)};
  size_t i = 0;
  for (; i + (2 * kLanes) <= count; i += 2 * kLanes) {
    HWY_UNROLL(2)
    for (size_t v = 0; v < 2; ++v) {
      lows[v] = hn::Min(load(x + i + (v * kLanes)), lows[v]);
      highs[v] = hn::Max(load(x + i + (v * kLanes)), highs[v]);
    }
  }
  low = hn::ReduceMin(kF32, hn::Min(lows[0], lows[1]));
  high = hn::ReduceMax(kF32, hn::Max(highs[0], highs[1]));
  for (; i < count; ++i) {
    low = std::min(low, x[i]);
    high = std::max(high, x[i]);
  }
}

template <class Code>
int32_t quantize(const float* x, size_t count, float scale, int32_t zero_point, Code* to) {
  const hn::Rebind<Code, FloatTag> codes;
  const auto lowest = static_cast<float>(-zero_point);
  Ints sum = hn::Zero(kI32);
  for_each_vector(count, [&](size_t i, size_t lanes) CPU_INLINE {
    const Floats scaled = hn::Div(load(x + i, lanes), splat(scale));
    const Floats bounded = hn::Min(hn::Max(scaled, splat(lowest)), splat(lowest + 255));
    const Ints code = hn::Add(hn::NearestInt(bounded), hn::Set(kI32, zero_point));
    if (lanes == kLanes) {
      sum = hn::Add(sum, code);
      return hn::StoreU(hn::DemoteTo(codes, code), codes, to + i);
    }
    sum = hn::Add(sum, hn::IfThenElseZero(hn::FirstN(kI32, lanes), code));
    hn::StoreN(hn::DemoteTo(codes, code), codes, to + i, lanes);
  });
  return hn::ReduceSum(kI32, sum);
}

int32_t narrow(const float* x, size_t count, Arithmetic arithmetic, float scale, int32_t zero_point,
               void* to) {
  const size_t per_step = elements_per_step(arithmetic);
  std::memset(static_cast<char*>(to) + ((count - 1) / per_step * kStepBytes), 0, kStepBytes);
  switch (arithmetic) {
    case Arithmetic::int8_runs:
    case Arithmetic::int8: return quantize(x, count, scale, zero_point, static_cast<uint8_t*>(to));
    case Arithmetic::int16: return quantize(x, count, scale, zero_point, static_cast<int16_t*>(to));
    case Arithmetic::f32: std::memcpy(to, x, count * sizeof(float)); break;
    case Arithmetic::bf16:
      for_each_vector(count, [=](size_t i, size_t lanes) CPU_INLINE {
        store(load(x + i, lanes), static_cast<FastBf16*>(to) + i, lanes);
      });
  }
  return 0;
}

const BlockOps& block_ops() {
  static constexpr BlockOps kOps = {gather, pack, add_column_sums, expand, widen_range, narrow};
  return kOps;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

const BlockOps& block_ops(const Machine& machine) { return CPU_DISPATCH(machine, block_ops)(); }

}  // namespace backplane::cpu
#endif
