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
inline constexpr bool kMayHaveByteDots =
    HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 || HWY_ARCH_ARM_A64;
inline constexpr float kLog2E = 1.44269504F;

HWY_INLINE Floats splat(float value) { return hn::Set(kF32, value); }

/// Loads min(count, kLanes) elements as f32. The other lanes are zero.
HWY_INLINE Floats load(const float* from, size_t count = kLanes) {
  return count >= kLanes ? hn::LoadU(kF32, from) : hn::LoadN(kF32, from, count);
}
template <class Half, HWY_IF_SPECIAL_FLOAT(Half)>
HWY_INLINE Floats load(const Half* from, size_t count = kLanes) {
  const hn::Rebind<Half, FloatTag> tag;
  const Floats x =
      hn::PromoteTo(kF32, count >= kLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count));
  if constexpr (std::is_same_v<Half, hwy::float16_t> && HWY_TARGET != HWY_AVX2 &&
                HWY_TARGET != HWY_AVX3 && !HWY_ARCH_ARM_A64) {
    // Without an instruction for it, Highway reads an infinity or a NaN as a number from 2^16 up.
    const Floats exponent = hn::BitCast(kF32, hn::Set(kI32, 0x7f80'0000));
    return hn::IfThenElse(hn::Ge(hn::Abs(x), splat(0x1p16F)), hn::Or(x, exponent), x);
  }
  return x;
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

/// A bf16 that is rounded by one instruction, which needs AVX512-BF16 and flushes subnormals.
struct FastBf16 {
  uint16_t bits;
};
HWY_INLINE void store(Floats x, FastBf16* to, size_t count = kLanes) {
#if HWY_TARGET == HWY_AVX3
  const hn::Rebind<uint16_t, FloatTag> tag;
  __m256i raw;
  asm("vcvtneps2bf16 %1, %0" : "=v"(raw) : "v"(x.raw));
  const hn::Vec<decltype(tag)> narrow{raw};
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

/// Unrolled before the compiler decides which arrays can live in registers, as a pragma is not.
template <size_t kCount, class Body>
HWY_INLINE void repeat(const Body& body) {
  if constexpr (kCount != 0) {
    repeat<kCount - 1>(body);
    body(kCount - 1);
  }
}

/// Four vectors that go through a function side by side. A polynomial is one long chain of
/// dependent steps, and the processor does not look far enough ahead to overlap several by itself.
struct Quad {
  Floats a, b, c, d;
};

HWY_INLINE Quad load_quad(const float* from) {
  return {load(from), load(from + kLanes), load(from + (2 * kLanes)), load(from + (3 * kLanes))};
}
template <class T>
HWY_INLINE void store(const Quad& x, T* to) {
  store(x.a, to);
  store(x.b, to + kLanes);
  store(x.c, to + (2 * kLanes));
  store(x.d, to + (3 * kLanes));
}

/// One step of a function that takes either Floats or a Quad.
template <class Step, class... More>
HWY_INLINE Floats each(const Step& step, Floats x, More... more) {
  return step(x, more...);
}
template <class Step, class... More>
HWY_INLINE Quad each(const Step& step, const Quad& x, const More&... more) {
  return {step(x.a, more.a...), step(x.b, more.b...), step(x.c, more.c...), step(x.d, more.d...)};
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
template <class V, class... Rest>
HWY_INLINE V polynomial(V x, float first, Rest... rest) {
  V sum = each([=](Floats) CPU_INLINE { return splat(first); }, x);
  const auto add = [&](float term) CPU_INLINE {
    sum =
        each([=](Floats s, Floats v) CPU_INLINE { return hn::MulAdd(s, v, splat(term)); }, sum, x);
  };
  (add(rest), ...);
  return sum;
}

/// 2^x, for x of at most 0.5 in size.
template <class V>
HWY_INLINE V exp2_near_zero(V x) {
  return polynomial(x, 0.00132647565F, 0.00967152316F, 0.0555073377F, 0.240222419F, 0.693146978F,
                    1.0F);
}

/// 2^x, for x in [-126, 128]. The upper end gives infinity.
template <class V>
HWY_INLINE V exp2_in_range(V x) {
  // Past 2^23 a float has no fraction, so the sum's low bits are the exponent's, with its bias.
  constexpr float kRounder = 0x1.8p23F + 127;
  const V sum = each([](Floats v) CPU_INLINE { return hn::Add(v, splat(kRounder)); }, x);
  const auto fraction = [](Floats v, Floats s)
                            CPU_INLINE { return hn::Sub(v, hn::Sub(s, splat(kRounder))); };
  const auto scale = [](Floats power, Floats s) CPU_INLINE {
    return hn::Mul(power, hn::BitCast(kF32, hn::ShiftLeft<23>(hn::BitCast(kI32, s))));
  };
  return each(scale, exp2_near_zero(each(fraction, x, sum)), sum);
}

HWY_INLINE Floats exp(Floats x) {
  x = clip(x, -110.0F, 90.0F);
  const Floats whole = hn::Round(hn::Mul(x, splat(kLog2E)));
  // ln 2 in two parts, the first of which multiplies exactly.
  x = hn::NegMulAdd(whole, splat(0.693115234375F), x);
  x = hn::NegMulAdd(whole, splat(3.19461849e-5F), x);
  const Floats power = exp2_near_zero(hn::Mul(x, splat(kLog2E)));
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

/// For softmax: e^(x - largest), with zero in place of results so small that their products would
/// be subnormal, and slow.
template <class V>
HWY_INLINE V exp_below(V x, Floats largest) {
  x = each([=](Floats v) CPU_INLINE { return hn::Mul(hn::Sub(v, largest), splat(kLog2E)); }, x);
  const auto floor = [](Floats v) CPU_INLINE { return at_least(v, -101.0F); };
  const auto flush = [](Floats power, Floats v) CPU_INLINE {
    return hn::IfThenZeroElse(hn::Lt(v, splat(-100.0F)), power);
  };
  return each(flush, exp2_in_range(each(floor, x)), x);
}

HWY_INLINE Floats sigmoid(Floats x) {
  return hn::Div(splat(1), hn::Add(splat(1), exp(hn::Neg(x))));
}

/// x / (1 + 2^power).
template <class V>
HWY_INLINE V gated(V x, V power) {
  power = each([](Floats v) CPU_INLINE { return clip(v, -100.0F, 128.0F); }, power);
  const auto divide = [](Floats v, Floats growth)
                          CPU_INLINE { return hn::Div(v, hn::Add(splat(1), growth)); };
  return each(divide, x, exp2_in_range(power));
}

template <class V>
HWY_INLINE V swish(V x, float alpha) {
  return gated(x, each([=](Floats v) CPU_INLINE { return hn::Mul(v, splat(-alpha * kLog2E)); }, x));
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
template <class V>
HWY_INLINE V normal_tail(V t) {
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

template <class V>
HWY_INLINE V gelu(V x) {
  const V size = each([](Floats v) CPU_INLINE { return at_most(hn::Abs(v), kTailEnd); }, x);
  // A product, not a maximum, so that minus infinity gives NaN as the formula does.
  const auto join = [](Floats v, Floats t, Floats tail) CPU_INLINE {
    return hn::NegMulAdd(t, tail, hn::Mul(v, hn::IfThenElseZero(hn::Gt(v, splat(0)), splat(1))));
  };
  return each(join, x, size, normal_tail(size));
}

/// By (1 + tanh(u)) / 2 = sigmoid(2u).
template <class V>
HWY_INLINE V gelu_tanh(V x) {
  constexpr float kFactor = -2 * 0.797884561F * kLog2E;
  const auto power = [](Floats v) CPU_INLINE {
    return hn::Mul(v, polynomial(hn::Mul(v, v), 0.044715F * kFactor, kFactor));
  };
  return gated(x, each(power, x));
}

HWY_INLINE Floats hard_sigmoid(Floats x, float alpha, float beta) {
  return clip(hn::MulAdd(x, splat(alpha), splat(beta)), 0, 1);
}

/// Replaces `count` floats by their activations. Meant for a tile that is still in the cache.
inline HWY_NOINLINE void activate(const Activation& activation, float* values, size_t count) {
  const float alpha = activation.alpha;
  const float beta = activation.beta;
  const auto apply = [&](const auto& function) CPU_INLINE {
    for_each_vector(count, [=](size_t i, size_t lanes) CPU_INLINE {
      store(function(load(values + i, lanes)), values + i, lanes);
    });
  };
  const auto apply_in_quads = [&](const auto& function) CPU_INLINE {
    for (; count >= 4 * kLanes; count -= 4 * kLanes, values += 4 * kLanes)
      store(function(load_quad(values)), values);
    apply(function);
  };
  using Kind = Activation::Kind;
  switch (activation.kind) {
    case Kind::none: return;
    case Kind::clip: return apply([=](Floats x) CPU_INLINE { return clip(x, alpha, beta); });
    case Kind::leaky_relu:
      return apply([=](Floats x) CPU_INLINE {
        return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, splat(alpha)), x);
      });
    case Kind::sigmoid: return apply([](Floats x) CPU_INLINE { return sigmoid(x); });
    case Kind::tanh: return apply([](Floats x) CPU_INLINE { return tanh(x); });
    case Kind::gelu: return apply_in_quads([](auto x) CPU_INLINE { return gelu(x); });
    case Kind::gelu_tanh: return apply_in_quads([](auto x) CPU_INLINE { return gelu_tanh(x); });
    case Kind::swish: return apply_in_quads([=](auto x) CPU_INLINE { return swish(x, alpha); });
    case Kind::hard_sigmoid:
      return apply([=](Floats x) CPU_INLINE { return hard_sigmoid(x, alpha, beta); });
    case Kind::hard_swish:
      return apply([=](Floats x) CPU_INLINE { return hn::Mul(x, hard_sigmoid(x, alpha, beta)); });
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
