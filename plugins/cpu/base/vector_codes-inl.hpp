// Loads and stores of integers as f32 vectors, compiled once for each Highway target.
#if defined(BACKPLANE_CPU_VECTOR_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKPLANE_CPU_VECTOR_CODES_INL
#undef BACKPLANE_CPU_VECTOR_CODES_INL
#else
#define BACKPLANE_CPU_VECTOR_CODES_INL
#endif

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// Loads min(count, kLanes) integers of at most 32 bits.
template <class Code, HWY_IF_NOT_FLOAT_NOR_SPECIAL(Code)>
HWY_INLINE Floats load(const Code* from, size_t count = kLanes) {
  const hn::Rebind<Code, FloatTag> tag;
  const auto codes = count >= kLanes ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
  if constexpr (sizeof(Code) == sizeof(float)) {
    return hn::ConvertTo(kF32, codes);
  } else {
    return hn::ConvertTo(kF32, hn::PromoteTo(kI32, codes));
  }
}

/// Stores min(count, kLanes) bytes, rounded to the nearest. They must be within the type's range.
template <class Code, HWY_IF_T_SIZE(Code, 1)>
HWY_INLINE void store(Floats x, Code* to, size_t count = kLanes) {
  const hn::Rebind<uint8_t, FloatTag> tag;
  // Past 2^23 a float has no fraction, so the sum's low bits are the rounded number.
  const auto codes = hn::TruncateTo(tag, hn::BitCast(kU32, hn::Add(x, splat(0x1.8p23F))));
  auto* bytes = reinterpret_cast<uint8_t*>(to);
  count >= kLanes ? hn::StoreU(codes, tag, bytes) : hn::StoreN(codes, tag, bytes, count);
}

/// Unlike hn::Max and hn::Min, these give NaN if either operand is NaN.
HWY_INLINE Floats larger(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
}
HWY_INLINE Floats smaller(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
