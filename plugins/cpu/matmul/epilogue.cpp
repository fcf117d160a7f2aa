// The end of a tile: from its sums to the result.
#include "base/simd.hpp"
#include "matmul/blocks.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "matmul/epilogue.cpp"
#include <hwy/foreach_target.h>

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

using Ints = hn::Vec<decltype(kI32)>;

constexpr size_t kPanel = panel_vectors(HWY_REGISTERS) * kLanes;

/// Takes the weights' zero points out of integer sums.
void correct(const Rows& a, const Panels& b, const Patch& patch, float* sums) {
  for (size_t i = 0; i < patch.columns; i += kLanes) {
    const Ints zero_points = hn::LoadU(kI32, b.zero_points + patch.column + i);
    for (size_t row = 0; row < patch.rows; ++row) {
      float* at = sums + (row * kPanel) + i;
      const Ints row_sum = hn::Set(kI32, a.sums[patch.row + row]);
      store(hn::BitCast(kF32, hn::NegMulAdd(zero_points, row_sum, hn::BitCast(kI32, load(at)))),
            at);
    }
  }
}

/// The epilogue's terms for `kCount` vectors of columns, the last of which has `lanes`. A whole
/// panel is done at once, so that each choice is made once for a row.
template <size_t kCount>
class Columns {
 public:
  HWY_INLINE Columns(const Rows& a, const Product& product, size_t column, size_t lanes)
      : scales_of_rows_(a.scales),
        zero_points_(a.zero_points),
        integer_(product.b->column_sums != nullptr),
        lanes_(lanes) {
    const Epilogue& epilogue = product.epilogue;
    HWY_UNROLL(4)
    for (size_t v = 0; v < kCount; ++v) {
      const size_t at = column + (v * kLanes);
      scales_[v] = splat(epilogue.scale);
      if (epilogue.scales != nullptr) scales_[v] *= load(epilogue.scales + at, lanes);
      biases_[v] = epilogue.bias != nullptr ? load(epilogue.bias + at, lanes) : splat(0);
      offsets_[v] = hn::Set(kI32, zero_points_ != nullptr ? 1 : a.zero_point);
      if (integer_) offsets_[v] *= hn::LoadU(kI32, product.b->column_sums + at);
    }
  }

  /// Takes A's zero point out of a row of sums, and does all but a pointwise activation.
  HWY_INLINE void combine(const Epilogue& epilogue, size_t row, size_t at, const float* sums,
                          float* to) const {
    Floats x[kCount];
    HWY_UNROLL(4)
    for (size_t v = 0; v < kCount; ++v) {
      x[v] = load(sums + (v * kLanes));
      if (zero_points_ != nullptr) {
        const Ints offsets = hn::Mul(offsets_[v], hn::Set(kI32, zero_points_[row]));
        const Ints exact = hn::Sub(hn::BitCast(kI32, x[v]), offsets);
        x[v] = hn::Mul(hn::ConvertTo(kF32, exact), splat(scales_of_rows_[row]));
      } else if (integer_) {
        const Ints exact = hn::Sub(hn::BitCast(kI32, x[v]), offsets_[v]);
        x[v] = hn::ConvertTo(kF32, exact);
      }
      x[v] = hn::MulAdd(x[v], scales_[v], biases_[v]);
    }
    if (epilogue.residual != nullptr && epilogue.residual_dtype == DType::bf16) {
      add(static_cast<const hwy::bfloat16_t*>(epilogue.residual) + at, x);
    } else if (epilogue.residual != nullptr) {
      add(static_cast<const float*>(epilogue.residual) + at, x);
    }
    if (epilogue.activation.kind == Activation::Kind::clip) {
      HWY_UNROLL(4)
      for (Floats& y : x) y = clip(y, epilogue.activation.alpha, epilogue.activation.beta);
    }
    HWY_UNROLL(4)
    for (size_t v = 0; v < kCount; ++v) store(x[v], to + (v * kLanes), lanes_);
  }

 private:
  template <class T>
  HWY_INLINE void add(const T* residual, Floats (&x)[kCount]) const {
    HWY_UNROLL(4)
    for (size_t v = 0; v < kCount; ++v) x[v] = hn::Add(x[v], load(residual + (v * kLanes), lanes_));
  }

  Floats scales_[kCount];
  Floats biases_[kCount];
  Ints offsets_[kCount];
  const float* scales_of_rows_;
  const int32_t* zero_points_;
  bool integer_;
  size_t lanes_;
};

void combine(const Rows& a, const Product& product, const Patch patch, const float* sums, float* to,
             size_t stride) {
  const Epilogue epilogue = product.epilogue;
  const size_t at = (patch.row * epilogue.stride) + patch.column;
  if (patch.columns == kPanel) {
    const Columns<kPanel / kLanes> columns(a, product, patch.column, kLanes);
    for (size_t row = 0; row < patch.rows; ++row) {
      columns.combine(epilogue, patch.row + row, at + (row * epilogue.stride),
                      sums + (row * kPanel), to + (row * stride));
    }
    return;
  }
  for (size_t i = 0; i < patch.columns; i += kLanes) {
    const Columns<1> columns(a, product, patch.column + i, patch.columns - i);
    for (size_t row = 0; row < patch.rows; ++row) {
      columns.combine(epilogue, patch.row + row, at + (row * epilogue.stride) + i,
                      sums + (row * kPanel) + i, to + (row * stride) + i);
    }
  }
}

/// The bare integer product, kept in the bits of the floats.
void remove_offsets(const Rows& a, const Panels& b, const Patch& patch, float* sums) {
  for (size_t i = 0; i < patch.columns; i += kLanes) {
    const Ints offsets =
        hn::Mul(hn::LoadU(kI32, b.column_sums + patch.column + i), hn::Set(kI32, a.zero_point));
    for (float* at = sums + i; at < sums + (patch.rows * kPanel); at += kPanel) {
      store(hn::BitCast(kF32, hn::Sub(hn::BitCast(kI32, load(at)), offsets)), at);
    }
  }
}

template <class T>
void scatter(const float* sums, const Patch patch, T* to, size_t stride) {
  for (size_t row = 0; row < patch.rows; ++row, sums += kPanel, to += stride) {
    if (patch.columns == kPanel) {
      HWY_UNROLL(4)
      for (size_t i = 0; i < kPanel; i += kLanes) store(load(sums + i), to + i);
    } else {
      for (size_t i = 0; i < patch.columns; i += kLanes)
        store(load(sums + i), to + i, patch.columns - i);
    }
  }
}

template <class Code>
void quantize(const float* sums, const Patch patch, const Epilogue& epilogue, Code* to) {
  const hn::Rebind<Code, FloatTag> codes;
  const Floats scale = splat(epilogue.y_scale);
  const Ints zero_point = hn::Set(kI32, epilogue.y_zero_point);
  for (size_t row = 0; row < patch.rows; ++row, sums += kPanel, to += epilogue.stride) {
    for (size_t i = 0; i < patch.columns; i += kLanes) {
      const Floats scaled = clip(hn::Div(load(sums + i), scale), -512, 512);
      const auto code = hn::DemoteTo(codes, hn::Add(hn::NearestInt(scaled), zero_point));
      hn::StoreN(code, codes, to + i, patch.columns - i);
    }
  }
}

void finish(const Rows& a, const Product& product, const Patch& patch, float* sums) {
  const Epilogue& epilogue = product.epilogue;
  const size_t at = (patch.row * epilogue.stride) + patch.column;
  const bool pointwise = epilogue.activation.kind > Activation::Kind::clip;
  if (product.b->zero_points != nullptr) correct(a, *product.b, patch, sums);
  if (epilogue.finish != nullptr) return epilogue.finish(a, product, patch, sums);
  if (epilogue.dtype == DType::f32 && !pointwise) {
    return combine(a, product, patch, sums, static_cast<float*>(epilogue.y) + at, epilogue.stride);
  }
  if (epilogue.dtype == DType::i32) {
    remove_offsets(a, *product.b, patch, sums);
  } else {
    combine(a, product, patch, sums, sums, kPanel);
  }
  if (pointwise && patch.columns == kPanel) {
    activate(epilogue.activation, sums, patch.rows * kPanel);
  } else if (pointwise) {
    for (size_t row = 0; row < patch.rows; ++row) {
      activate(epilogue.activation, sums + (row * kPanel), patch.columns);
    }
  }
  if (epilogue.dtype == DType::bf16) {
    scatter(sums, patch, static_cast<FastBf16*>(epilogue.y) + at, epilogue.stride);
  } else if (epilogue.dtype == DType::u8) {
    quantize(sums, patch, epilogue, static_cast<uint8_t*>(epilogue.y) + at);
  } else if (epilogue.dtype == DType::i8) {
    quantize(sums, patch, epilogue, static_cast<int8_t*>(epilogue.y) + at);
  } else {
    scatter(sums, patch, static_cast<float*>(epilogue.y) + at, epilogue.stride);
  }
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

Finish finish_of(const Machine& machine) { return CPU_DISPATCH(machine, finish); }

}  // namespace backplane::cpu
#endif
