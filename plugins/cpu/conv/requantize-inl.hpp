// From the scaled sums of an integer layer to its codes, compiled once for each Highway target.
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

HWY_INLINE void store_codes(const Requantization& how, Floats x, uint8_t* y, size_t lanes) {
  store(hn::Add(hn::Round(bounded(x, how.bounds)), splat(static_cast<float>(how.zero_point))), y,
        lanes);
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
