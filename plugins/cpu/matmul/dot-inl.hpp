// One step of a product in each Arithmetic, compiled once for each Highway target.
#include "matmul/tile.hpp"

#if defined(BACKPLANE_CPU_DOT_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef BACKPLANE_CPU_DOT_INL
#undef BACKPLANE_CPU_DOT_INL
#else
#define BACKPLANE_CPU_DOT_INL
#endif

#include "base/vector_math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {

/// Instructions are spelled out so that one target serves processors with and without them. Their
/// operands are copies, since GCC keeps a struct in memory if an `asm` names its member.
template <Arithmetic kArithmetic, class V>
HWY_INLINE V add_dot(V sum, V a, V b) {
  if constexpr (kArithmetic == Arithmetic::f32) {
    return hn::MulAdd(a, b, sum);
  } else if constexpr (kArithmetic == Arithmetic::int16) {
    const hn::ScalableTag<int16_t> pairs;
    return hn::Add(sum, hn::WidenMulPairwiseAdd(hn::DFromV<V>(), hn::BitCast(pairs, a),
                                                hn::BitCast(pairs, b)));
  } else {
    auto raw = sum.raw;
#if HWY_TARGET == HWY_AVX3
    if constexpr (kArithmetic == Arithmetic::bf16) {
      asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    } else {
      asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    }
#elif HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(a.raw), "x"(b.raw));
#elif HWY_ARCH_ARM_A64
    asm(CPU_WITH_DOTPROD "udot %0.4s, %1.16b, %2.16b" : "+w"(raw) : "w"(a.raw), "w"(b.raw));
#endif
    return V{raw};
  }
}

}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
