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

/// Adjacent vectors, the last of which has `lanes`.
template <size_t kCount>
HWY_INLINE void store_code_row(const Requantization& how, const Floats (&x)[kCount], uint8_t* y,
                               size_t lanes) {
  repeat<ceil_div(kCount, 2)>([&](size_t pair) CPU_INLINE {
    const size_t v = 2 * pair;
    const size_t next = std::min(v + 1, kCount - 1);
    if (v + 2 < kCount || (next != v && lanes == kLanes))
      return store_code_pair(how, x[v], x[next], y + (v * kLanes));
    if (next != v) store_codes(how, x[v], y + (v * kLanes), kLanes);
    store_codes(how, x[next], y + (next * kLanes), lanes);
  });
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
