// From the scaled sums of an integer layer to its codes, compiled once for each Highway target.
#include <bit>

#include "conv/loops.hpp"

#if defined(BACKPLANE_CPU_REQUANTIZE_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKPLANE_CPU_REQUANTIZE_INL
#undef BACKPLANE_CPU_REQUANTIZE_INL
#else
#define BACKPLANE_CPU_REQUANTIZE_INL
#endif

#include "base/vector_codes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

HWY_INLINE Floats bounded(Floats x, Bounds bounds) {
  return hn::Min(hn::Max(x, splat(bounds.low)), splat(bounds.high));
}

/// Rounds to the inner codes, and adds those of the residual.
HWY_INLINE Floats add_residual(const Requantization& how, Floats x, Floats residual) {
  const Floats other = hn::MulAdd(residual, splat(how.residual_factor), splat(how.residual_offset));
  return hn::MulAdd(hn::Round(bounded(x, how.inner_bounds)), splat(how.inner_factor), other);
}

HWY_INLINE auto codes_of(const Requantization& how, Floats x) {
  // Past 2^23 a float has no fraction, so the sum's low bits are the rounded number.
  constexpr float kRounder = 0x1.8p23F;
  const auto bits = hn::BitCast(kI32, hn::Add(bounded(x, how.bounds), splat(kRounder)));
  return hn::Add(bits, hn::Set(kI32, how.zero_point - std::bit_cast<int32_t>(kRounder)));
}

HWY_INLINE void store_codes(const Requantization& how, Floats x, uint8_t* y, size_t lanes) {
  const hn::Rebind<uint8_t, FloatTag> bytes;
  const auto codes = hn::TruncateTo(bytes, hn::BitCast(kU32, codes_of(how, x)));
  lanes >= kLanes ? hn::StoreU(codes, bytes, y) : hn::StoreN(codes, bytes, y, lanes);
}

/// Two whole vectors are narrowed in fewer steps than each alone.
HWY_INLINE void store_code_pair(const Requantization& how, Floats first, Floats second,
                                uint8_t* y) {
  const hn::ScalableTag<int16_t> shorts;
  const hn::Rebind<uint8_t, decltype(shorts)> bytes;
  const auto both = hn::OrderedDemote2To(shorts, codes_of(how, first), codes_of(how, second));
  hn::StoreU(hn::TruncateTo(bytes, hn::BitCast(hn::ScalableTag<uint16_t>(), both)), bytes, y);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
