#include "reference/minifloat.hpp"

#include <bit>
#include <cmath>

namespace reference {
namespace {

constexpr unsigned kDoubleMantissa = 52;
constexpr uint64_t kDoubleBias = 1023;
constexpr int kExponentBias = 127;
constexpr uint32_t kExponentNan = 0xFF;

/// The inverse of the format's smallest positive value.
double subnormal_steps(const Minifloat& format) {
  const uint64_t exponent = kDoubleBias + format.bias - 1 + format.mantissa_bits;
  return std::bit_cast<double>(exponent << kDoubleMantissa);
}

/// The code of a magnitude, were the exponent unbounded.
uint64_t round_magnitude(const Minifloat& format, double magnitude) {
  const auto wide = std::bit_cast<uint64_t>(magnitude);
  const uint64_t rebias = (kDoubleBias - format.bias) << kDoubleMantissa;
  if (wide < rebias + (uint64_t{1} << kDoubleMantissa)) {
    return static_cast<uint64_t>(std::nearbyint(magnitude * subnormal_steps(format)));
  }
  const unsigned dropped = kDoubleMantissa - format.mantissa_bits;
  const uint64_t odd = (wide >> dropped) & 1U;
  return (wide - rebias + (uint64_t{1} << (dropped - 1)) - 1 + odd) >> dropped;
}

}  // namespace

const Minifloat* Minifloat::of(DType dtype) {
  using enum Specials;
  static constexpr std::pair<DType, Minifloat> kFormats[] = {
      {DType::f16, {10, 15, 0x8000, 0x7BFF, ieee}},
      {DType::bf16, {7, 127, 0x8000, 0x7F7F, ieee}},
      {DType::f8e4m3fn, {3, 7, 0x80, 0x7E, nan_on_top}},
      {DType::f8e4m3fnuz, {3, 8, 0x80, 0x7F, nan_for_minus0}},
      {DType::f8e5m2, {2, 15, 0x80, 0x7B, ieee}},
      {DType::f8e5m2fnuz, {2, 16, 0x80, 0x7F, nan_for_minus0}},
      {DType::f6e2m3, {3, 1, 0x20, 0x1F, none}},
      {DType::f6e3m2, {2, 3, 0x20, 0x1F, none}},
      {DType::f4e2m1, {1, 1, 0x8, 0x7, none}},
  };
  for (const auto& [known, format] : kFormats) {
    if (known == dtype) return &format;
  }
  return nullptr;
}

double Minifloat::decode(uint32_t code) const {
  if (specials == Specials::nan_for_minus0 && code == sign) return NAN;
  const uint64_t rest = code & (sign - 1);
  double magnitude = 0;
  if (rest > largest) {
    magnitude = specials == Specials::ieee && rest == largest + 1 ? INFINITY : NAN;
  } else if (rest >> mantissa_bits == 0) {
    magnitude = static_cast<double>(rest) / subnormal_steps(*this);
  } else {
    magnitude = std::bit_cast<double>((rest << (kDoubleMantissa - mantissa_bits)) +
                                      ((kDoubleBias - bias) << kDoubleMantissa));
  }
  const auto negative = static_cast<uint64_t>((code & sign) != 0);
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) | (negative << 63U));
}

uint32_t Minifloat::encode(double value) const {
  const uint32_t negative = sign * static_cast<uint32_t>(std::signbit(value));
  const uint64_t rest = round_magnitude(*this, std::fabs(value));
  if (rest <= largest) {
    if (rest == 0 && specials == Specials::nan_for_minus0) return 0;
    return negative | static_cast<uint32_t>(rest);
  }
  const uint32_t quiet = std::isnan(value) ? 1U << (mantissa_bits - 1) : 0;
  switch (specials) {
    case Specials::ieee: return negative | (largest + 1) | quiet;
    case Specials::nan_on_top: return negative | (largest + 1);
    case Specials::nan_for_minus0: return sign;
    case Specials::none: break;
  }
  return std::isnan(value) ? sign : negative | largest;
}

double decode_exponent(uint32_t code) {
  return code == kExponentNan ? NAN : std::ldexp(1.0, static_cast<int>(code) - kExponentBias);
}

uint32_t encode_exponent(double value) {
  if (!std::isfinite(value) || value == 0) return kExponentNan;
  int exponent = 0;
  if (std::frexp(std::fabs(value), &exponent) == 0.5) --exponent;
  return std::abs(exponent) > kExponentBias ? kExponentNan : exponent + kExponentBias;
}

}  // namespace reference
