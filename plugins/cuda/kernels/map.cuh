// Elementwise kernels.
#pragma once

#include "elements.cuh"

namespace bp_cuda {

BP_DEVICE float sigmoid(float x) { return 1.0F / (1.0F + expf(-x)); }
BP_DEVICE float saturate_unit(float x) { return minimum(maximum(x, 0.0F), 1.0F); }
BP_DEVICE float softplus(float x) { return maximum(x, 0.0F) + log1pf(expf(-fabsf(x))); }

BP_DEVICE float activate(Activation activation, float x) {
  constexpr float root_half = 0.70710678118654752F;
  constexpr float root_two_over_pi = 0.79788456080286536F;
  constexpr float cubic = 0.044715F;
  switch (activation) {
    case Activation::relu: return maximum(x, 0.0F);
    case Activation::gelu: return 0.5F * x * (1.0F + erff(x * root_half));
    case Activation::gelu_tanh:
      return 0.5F * x * (1.0F + tanhf(root_two_over_pi * (x + (cubic * x * x * x))));
    default: return x;
  }
}

/// The remainder with the sign of the divisor, from the one with the sign of the dividend.
template <class T>
BP_DEVICE T floored(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

/// The ops that mean the same for reals and integers.
template <class T>
BP_DEVICE T apply_either(MapOp op, T a, T b, T c) {
  switch (op) {
    case MapOp::neg: return times(a, T{-1});
    case MapOp::sign: return is_nan(a) ? a : static_cast<T>((a > 0) - (a < 0));
    case MapOp::relu: return maximum(a, T{0});
    case MapOp::add: return plus(a, b);
    case MapOp::sub: return plus(a, times(b, T{-1}));
    case MapOp::mul: return times(a, b);
    case MapOp::max: return maximum(a, b);
    case MapOp::min: return minimum(a, b);
    case MapOp::equal: return a == b;
    case MapOp::less: return a < b;
    case MapOp::less_equal: return a <= b;
    case MapOp::greater: return a > b;
    case MapOp::greater_equal: return a >= b;
    case MapOp::where: return a != 0 ? b : c;
    case MapOp::clip: return minimum(maximum(a, b), c);
    default: return a;
  }
}

BP_DEVICE float apply(const MapParams& p, float a, float b, float c) {
  switch (p.op) {
    case MapOp::abs: return fabsf(a);
    case MapOp::floor: return floorf(a);
    case MapOp::ceil: return ceilf(a);
    case MapOp::round: return rintf(a);
    case MapOp::sqrt: return sqrtf(a);
    case MapOp::reciprocal: return 1.0F / a;
    case MapOp::exp: return expf(a);
    case MapOp::log: return logf(a);
    case MapOp::tanh: return tanhf(a);
    case MapOp::sigmoid: return sigmoid(a);
    case MapOp::erf: return erff(a);
    case MapOp::sin: return sinf(a);
    case MapOp::cos: return cosf(a);
    case MapOp::softplus: return softplus(a);
    case MapOp::tan: return tanf(a);
    case MapOp::asin: return asinf(a);
    case MapOp::acos: return acosf(a);
    case MapOp::atan: return atanf(a);
    case MapOp::sinh: return sinhf(a);
    case MapOp::cosh: return coshf(a);
    case MapOp::asinh: return asinhf(a);
    case MapOp::acosh: return acoshf(a);
    case MapOp::atanh: return atanhf(a);
    case MapOp::expm1: return expm1f(a);
    case MapOp::log1p: return log1pf(a);
    case MapOp::celu: return a > 0 ? a : p.alpha * expm1f(a / p.alpha);
    case MapOp::mish: return a * tanhf(softplus(a));
    case MapOp::shrink: return a < -p.alpha ? a + p.beta : a > p.alpha ? a - p.beta : 0;
    case MapOp::thresholded_relu: return a > p.alpha ? a : 0;
    case MapOp::gelu: return activate(Activation::gelu, a);
    case MapOp::gelu_tanh: return activate(Activation::gelu_tanh, a);
    case MapOp::leaky_relu: return a < 0 ? a * p.alpha : a;
    case MapOp::elu: return a < 0 ? p.alpha * expm1f(a) : a;
    case MapOp::hard_sigmoid: return saturate_unit((p.alpha * a) + p.beta);
    case MapOp::hard_swish: return a * saturate_unit((a / 6.0F) + 0.5F);
    case MapOp::swish: return a * sigmoid(p.alpha * a);
    case MapOp::is_nan: return is_nan(a);
    case MapOp::is_inf: return (a == INFINITY && p.alpha != 0) || (a == -INFINITY && p.beta != 0);
    case MapOp::scale: return a * p.alpha;
    case MapOp::div: return a / b;
    case MapOp::pow: return powf(a, b);
    case MapOp::prelu: return a < 0 ? a * b : a;
    case MapOp::fmod: return fmodf(a, b);
    case MapOp::mod: return copysignf(floored(fmodf(a, b), b), b);
    default: return apply_either(p.op, a, b, c);
  }
}

/// What exports compute in f64: sizes, positions and their angles.
BP_DEVICE double apply(const MapParams& p, double a, double b, double c) {
  switch (p.op) {
    case MapOp::abs: return fabs(a);
    case MapOp::floor: return floor(a);
    case MapOp::ceil: return ceil(a);
    case MapOp::round: return rint(a);
    case MapOp::sqrt: return sqrt(a);
    case MapOp::reciprocal: return 1 / a;
    case MapOp::exp: return exp(a);
    case MapOp::log: return log(a);
    case MapOp::sin: return sin(a);
    case MapOp::cos: return cos(a);
    case MapOp::div: return a / b;
    case MapOp::pow: return pow(a, b);
    default: return apply_either(p.op, a, b, c);
  }
}

/// It wraps around. A negative exponent gives 0, unless the base is 1 or -1.
BP_DEVICE int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  int64_t result = 1;
  for (auto rest = static_cast<uint64_t>(exponent); rest != 0;
       rest /= 2, base = times(base, base)) {
    if (rest % 2 == 1) result = times(result, base);
  }
  return result;
}

/// A narrower dtype loses the bits that it has no room for when it is stored.
BP_DEVICE int64_t shifted(MapOp op, int64_t a, int64_t b) {
  constexpr int64_t last = 63;
  const bool gone = b < 0 || b > last;
  if (op == MapOp::shift_right) return a >> (gone ? last : b);
  return gone ? 0 : static_cast<int64_t>(static_cast<uint64_t>(a) << b);
}

BP_DEVICE int64_t divide(const MapParams& p, int64_t a, int64_t b) {
  if (b == 0) {
    *p.fault = Fault::zero_divisor;
    return 0;
  }
  const int64_t quotient = b == -1 ? times(a, b) : a / b;
  if (p.op == MapOp::div) return quotient;
  const int64_t remainder = b == -1 ? 0 : a - (quotient * b);
  return p.op == MapOp::mod ? floored(remainder, b) : remainder;
}

BP_DEVICE int64_t apply(const MapParams& p, int64_t a, int64_t b, int64_t c) {
  switch (p.op) {
    case MapOp::abs: return a < 0 ? times(a, int64_t{-1}) : a;
    case MapOp::div:
    case MapOp::mod:
    case MapOp::fmod: return divide(p, a, b);
    case MapOp::pow: return power(a, b);
    case MapOp::bit_not: return ~a;
    case MapOp::bit_and: return a & b;
    case MapOp::bit_or: return a | b;
    case MapOp::bit_xor: return a ^ b;
    case MapOp::shift_left:
    case MapOp::shift_right: return shifted(p.op, a, b);
    case MapOp::logical_not: return a == 0;
    case MapOp::logical_and: return a != 0 && b != 0;
    case MapOp::logical_or: return a != 0 || b != 0;
    case MapOp::logical_xor: return (a != 0) != (b != 0);
    default: return apply_either(p.op, a, b, c);
  }
}

template <class T>
BP_DEVICE T map_one(const MapParams& p, int64_t i) {
  int64_t offset[3];
  locate(p.walk, i, offset);
  const T a = load<T>(p.in[0], offset[0]);
  const T b = p.in[1].data == nullptr ? T{0} : load<T>(p.in[1], offset[1]);
  const T c = p.in[2].data == nullptr ? T{0} : load<T>(p.in[2], offset[2]);
  return apply(p, a, b, c);
}

BP_DEVICE void map_floats(const MapParams& p) {
  for_each(p.walk.count, [&](int64_t i) { store_any(p.out, i, map_one<float>(p, i)); });
}

/// Each conversion rounds once.
BP_DEVICE void map_doubles(const MapParams& p) {
  for_each(p.walk.count, [&](int64_t i) {
    const auto y = map_one<double>(p, i);
    switch (p.out.type) {
      case BP_F64: static_cast<double*>(p.out.data)[i] = y; break;
      case BP_F32: store(p.out, i, static_cast<float>(y)); break;
      case BP_F16: store(p.out, i, __half2float(__double2half(y))); break;
      case BP_BF16: store(p.out, i, __bfloat162float(__double2bfloat16(y))); break;
      default: store(p.out, i, p.out.type == BP_BOOL ? int64_t{y != 0} : static_cast<int64_t>(y));
    }
  });
}

BP_DEVICE void map_integers(const MapParams& p) {
  for_each(p.walk.count, [&](int64_t i) { store(p.out, i, map_one<int64_t>(p, i)); });
}

BP_DEVICE void add_quad(Quad& sum, const Quad& term) {
  BP_UNROLL
  for (int j = 0; j < 4; ++j) sum.at[j] += term.at[j];
}

/// A thread takes four elements when they are aligned, and otherwise one.
BP_DEVICE void epilogue(const EpilogueParams& p) {
  const int shift = p.quads ? 2 : 0;
  for_each(p.count >> shift, [&](int64_t item) {
    const int64_t i = item << shift;
    Quad x = load_quad({p.data.data, p.data.type}, i, 1, p.quads);
    if (p.bias.data != nullptr) add_quad(x, load_quad(p.bias, i % p.columns, 1, p.quads));
    if (p.residual.data != nullptr) add_quad(x, load_quad(p.residual, i, 1, p.quads));
    BP_UNROLL
    for (float& value : x.at) value = activate(p.activation, value);
    store_quad(p.data, i, 1, p.quads, x);
  });
}

}  // namespace bp_cuda
