// Functions of f32 vectors, compiled once for each Highway target: see base/simd.hpp. They keep
// NaN, and the polynomials are minimax fits.
#include "base/activation.hpp"
#include "base/simd.hpp"

#if defined(BACKPLANE_CPU_VECTOR_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKPLANE_CPU_VECTOR_MATH_INL
#undef BACKPLANE_CPU_VECTOR_MATH_INL
#else
#define BACKPLANE_CPU_VECTOR_MATH_INL
#endif

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kF32;
inline constexpr hn::RebindToSigned<FloatTag> kI32;
inline constexpr hn::RebindToUnsigned<FloatTag> kU32;
inline constexpr size_t kLanes = hn::MaxLanes(kF32);
inline constexpr float kLog2E = 1.44269504F;

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }

/// Loads min(count, kLanes) elements as f32. The other lanes are zero.
HWY_INLINE Floats load(const float* from, size_t count = kLanes) {
  return count >= kLanes ? hn::LoadU(kF32, from) : hn::LoadN(kF32, from, count);
}
template <class Half, HWY_IF_SPECIAL_FLOAT(Half)>
HWY_INLINE Floats load(const Half* from, size_t count = kLanes) {
  const hn::Rebind<Half, FloatTag> tag;
  return hn::PromoteTo(kF32, count >= kLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count));
}

/// Stores min(count, kLanes) elements, rounded to the nearest.
HWY_INLINE void store(Floats x, float* to, size_t count = kLanes) {
  count >= kLanes ? hn::StoreU(x, kF32, to) : hn::StoreN(x, kF32, to, count);
}
template <class Half, HWY_IF_SPECIAL_FLOAT(Half)>
HWY_INLINE void store(Floats x, Half* to, size_t count = kLanes) {
  const hn::Rebind<Half, FloatTag> tag;
  const auto narrow = hn::DemoteTo(tag, x);
  count >= kLanes ? hn::StoreU(narrow, tag, to) : hn::StoreN(narrow, tag, to, count);
}

/// A bf16 that is rounded by one instruction, which needs Machine::has_bf16 and flushes subnormals.
struct FastBf16 {
  uint16_t bits;
};
HWY_INLINE void store(Floats x, FastBf16* to, size_t count = kLanes) {
#if HWY_TARGET == HWY_AVX3
  const hn::Rebind<uint16_t, FloatTag> tag;
  hn::Vec<decltype(tag)> narrow;
  asm("vcvtneps2bf16 %1, %0" : "=v"(narrow.raw) : "v"(x.raw));
  count >= kLanes ? hn::StoreU(narrow, tag, &to->bits) : hn::StoreN(narrow, tag, &to->bits, count);
#else
  store(x, reinterpret_cast<hwy::bfloat16_t*>(to), count);
#endif
}

/// Calls `body(i, lanes)` for each vector of a row. `lanes` is kLanes for all but the last.
template <class Body>
HWY_INLINE HWY_FLATTEN void for_each_vector(size_t count, const Body& body) {
  size_t i = 0;
  for (; i + kLanes <= count; i += kLanes) body(i, kLanes);
  if (i < count) body(i, count - i);
}

// On x86, Max and Min return their second operand when either is NaN.
HWY_INLINE Floats at_least(Floats x, float low) {
  return HWY_ARCH_X86 ? hn::Max(splat(low), x)
                      : hn::IfThenElse(hn::Lt(x, splat(low)), splat(low), x);
}
HWY_INLINE Floats at_most(Floats x, float high) {
  return HWY_ARCH_X86 ? hn::Min(splat(high), x)
                      : hn::IfThenElse(hn::Gt(x, splat(high)), splat(high), x);
}
HWY_INLINE Floats clip(Floats x, float low, float high) { return at_most(at_least(x, low), high); }

/// The highest power's coefficient comes first.
template <class... Rest>
HWY_INLINE Floats polynomial(Floats x, float first, Rest... rest) {
  Floats sum = splat(first);
  ((sum = hn::MulAdd(sum, x, splat(rest))), ...);
  return sum;
}

/// 2^(whole + fraction), for a whole number of at most 250 in size and a fraction of at most 0.5.
HWY_INLINE Floats exp2_parts(Floats whole, Floats fraction) {
  const Floats power = polynomial(fraction, 0.00132647565F, 0.00967152316F, 0.0555073377F,
                                  0.240222419F, 0.693146978F, 1.0F);
#if HWY_TARGET == HWY_AVX3
  return hn::MulByFloorPow2(power, whole);
#else
  // Two factors, so that the result can overflow and underflow.
  const auto exponents = hn::Add(hn::ConvertInRangeTo(kI32, whole), hn::Set(kI32, 2 * 127));
  const auto half = hn::ShiftRight<1>(exponents);
  return hn::Mul(hn::Mul(power, hn::BitCast(kF32, hn::ShiftLeft<23>(half))),
                 hn::BitCast(kF32, hn::ShiftLeft<23>(hn::Sub(exponents, half))));
#endif
}

/// 2^x, for x of at most 250 in size.
HWY_INLINE Floats exp2_in_range(Floats x) {
  const Floats whole = hn::Round(x);
  return exp2_parts(whole, hn::Sub(x, whole));
}

HWY_INLINE Floats exp(Floats x) {
  x = clip(x, -110.0F, 90.0F);
  const Floats whole = hn::Round(hn::Mul(x, splat(kLog2E)));
  // ln 2 in two parts, the first of which multiplies exactly.
  x = hn::NegMulAdd(whole, splat(0.693115234375F), x);
  x = hn::NegMulAdd(whole, splat(3.19461849e-5F), x);
  return exp2_parts(whole, hn::Mul(x, splat(kLog2E)));
}

/// For softmax: 2^x for x <= 0, with zero in place of results so small that their products would
/// be subnormal, and slow.
HWY_INLINE Floats exp2_or_zero(Floats x) {
  return hn::IfThenZeroElse(hn::Lt(x, splat(-100.0F)), exp2_in_range(x));
}

HWY_INLINE Floats sigmoid(Floats x) {
  return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x))));
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near = hn::Mul(size, polynomial(hn::Mul(x, x), -0.00585205339F, 0.0207535327F,
                                               -0.0537686765F, 0.133316886F, -0.333332832F, 1.0F));
  const Floats growth = exp2_in_range(hn::Mul(at_most(size, 10.0F), splat(2 * kLog2E)));
  const Floats far = hn::Sub(splat(1), hn::Div(splat(2), hn::Add(growth, splat(1))));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(0.6F)), near, far), x);
}

/// Past this the normal distribution's tail is under 1e-9.
inline constexpr float kTailEnd = 6.0F;

/// The chance that a standard normal variable exceeds t, for t in [0, kTailEnd].
HWY_INLINE Floats normal_tail(Floats t) {
  return exp2_in_range(polynomial(t, 2.41948127e-6F, 1.66736402e-6F, -0.000613894129F,
                                  0.00770600712F, -0.0529451036F, -0.459061756F, -1.15112247F,
                                  -0.999999677F));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats size = hn::Abs(x);
  const Floats near =
      hn::Mul(size, polynomial(hn::Mul(x, x), 7.85375426e-5F, -0.000801016364F, 0.00518832454F,
                               -0.0268538104F, 0.112835851F, -0.376126258F, 1.12837917F));
  const Floats tail = normal_tail(at_most(hn::Mul(size, splat(1.41421356F)), kTailEnd));
  const Floats far = hn::NegMulAdd(splat(2), tail, splat(1));
  return hn::CopySignToAbs(hn::IfThenElse(hn::Lt(size, splat(1)), near, far), x);
}

HWY_INLINE Floats gelu(Floats x) {
  const Floats t = at_most(hn::Abs(x), kTailEnd);
  return hn::NegMulAdd(t, normal_tail(t), at_least(x, 0));
}

/// By (1 + tanh(u)) / 2 = sigmoid(2u).
HWY_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kFactor = -2 * 0.797884561F * kLog2E;
  const Floats power = hn::Mul(x, polynomial(hn::Mul(x, x), 0.044715F * kFactor, kFactor));
  return hn::Div(x, hn::Add(splat(1), exp2_in_range(clip(power, -100.0F, 200.0F))));
}

HWY_INLINE Floats hard_sigmoid(Floats x, float alpha, float beta) {
  return clip(hn::MulAdd(x, splat(alpha), splat(beta)), 0, 1);
}

/// Replaces `count` floats by their activations. Meant for a tile that is still in the cache.
inline HWY_NOINLINE void activate(const Activation& activation, float* values, size_t count) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  const auto apply = [=](const auto& function) HWY_ATTR {
    for_each_vector(count, [=](size_t i, size_t lanes) HWY_ATTR {
      store(function(load(values + i, lanes)), values + i, lanes);
    });
  };
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::none: return;
    case Kind::clip: return apply([=](Floats x) HWY_ATTR { return clip(x, alpha, beta); });
    case Kind::leaky_relu:
      return apply([=](Floats x) HWY_ATTR {
        return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(alpha)), x);
      });
    case Kind::sigmoid: return apply([](Floats x) HWY_ATTR { return sigmoid(x); });
    case Kind::tanh: return apply([](Floats x) HWY_ATTR { return tanh(x); });
    case Kind::gelu: return apply([](Floats x) HWY_ATTR { return gelu(x); });
    case Kind::gelu_tanh: return apply([](Floats x) HWY_ATTR { return gelu_tanh(x); });
    case Kind::swish:
      return apply([=](Floats x) HWY_ATTR {
        return hn::Div(x, hn::Add(splat(1), exp(hn::Mul(x, splat(-alpha)))));
      });
    case Kind::hard_sigmoid:
      return apply([=](Floats x) HWY_ATTR { return hard_sigmoid(x, alpha, beta); });
    case Kind::hard_swish:
      return apply([=](Floats x) HWY_ATTR { return hn::Mul(x, hard_sigmoid(x, alpha, beta)); });
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
