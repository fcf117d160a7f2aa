#include "tooling/elements.hpp"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstring>
#include <map>

namespace backplane {
namespace {

/// Which codes of a float format are not finite numbers.
enum class Specials { ieee, nan_is_all_ones, nan_is_negative_zero, none };

/// A float format of at most 16 bits. Its codes without the sign ascend with their values.
class SmallFloat {
 public:
  SmallFloat(int exponent_bits, int mantissa_bits, int bias, Specials specials, bool sign = true)
      : mantissa_bits_(mantissa_bits),
        sign_bit_(1U << (exponent_bits + mantissa_bits)),
        signed_(sign),
        specials_(specials) {
    const uint32_t one = 1U << mantissa_bits;
    uint32_t finite = sign_bit_;
    if (specials == Specials::ieee) finite -= one;
    if (specials == Specials::nan_is_all_ones) finite -= 1;
    for (uint32_t code = 0; code < finite; ++code) {
      const int exponent = static_cast<int>(code / one);
      const bool subnormal = exponent == 0 && sign;
      magnitudes_.push_back(std::ldexp((code % one) + (subnormal ? 0 : one),
                                       (subnormal ? 1 : exponent) - bias - mantissa_bits));
    }
  }

  double epsilon() const { return std::ldexp(1.0, -mantissa_bits_); }
  double highest() const { return magnitudes_.back(); }
  double lowest() const { return signed_ ? -highest() : magnitudes_.front(); }

  double decode(uint32_t code) const {
    if (specials_ == Specials::nan_is_negative_zero && code == sign_bit_) return NAN;
    const uint32_t index = code % sign_bit_;
    double magnitude = NAN;
    if (index < magnitudes_.size()) magnitude = magnitudes_[index];
    if (index == magnitudes_.size() && specials_ == Specials::ieee) magnitude = INFINITY;
    return code >= sign_bit_ ? -magnitude : magnitude;
  }

  uint32_t encode(double value) const {
    if (std::isnan(value)) {
      if (specials_ == Specials::none) return 0;
      return specials_ == Specials::nan_is_negative_zero ? sign_bit_ : sign_bit_ - 1;
    }
    const double magnitude = std::fabs(value);
    const bool infinite = std::isinf(value) && specials_ == Specials::ieee;
    auto code = static_cast<uint32_t>(magnitudes_.size());
    if (!infinite) {
      const auto above = std::lower_bound(magnitudes_.begin(), magnitudes_.end() - 1, magnitude);
      code = above - magnitudes_.begin();
      if (code > 0 && magnitude - above[-1] < *above - magnitude) --code;
    }
    const bool unsigned_zero = code == 0 && specials_ == Specials::nan_is_negative_zero;
    return std::signbit(value) && signed_ && !unsigned_zero ? code | sign_bit_ : code;
  }

 private:
  int mantissa_bits_;
  uint32_t sign_bit_;
  bool signed_;
  Specials specials_;
  std::vector<double> magnitudes_;
};

const SmallFloat* small_float(DType dtype) {
  static const std::map<DType, SmallFloat> formats = {
      {DType::f16, {5, 10, 15, Specials::ieee}},
      {DType::bf16, {8, 7, 127, Specials::ieee}},
      {DType::f8e5m2, {5, 2, 15, Specials::ieee}},
      {DType::f8e4m3fn, {4, 3, 7, Specials::nan_is_all_ones}},
      {DType::f8e8m0, {8, 0, 127, Specials::nan_is_all_ones, false}},
      {DType::f8e4m3fnuz, {4, 3, 8, Specials::nan_is_negative_zero}},
      {DType::f8e5m2fnuz, {5, 2, 16, Specials::nan_is_negative_zero}},
      {DType::f6e2m3, {2, 3, 1, Specials::none}},
      {DType::f6e3m2, {3, 2, 3, Specials::none}},
      {DType::f4e2m1, {2, 1, 1, Specials::none}}};
  const auto found = formats.find(dtype);
  return found == formats.end() ? nullptr : &found->second;
}

int bits(DType dtype) { return static_cast<int>(bp_dtype_bits(static_cast<bp_dtype>(dtype))); }

bool is_signed_integer(DType dtype) { return to_string(dtype)[0] == 'i'; }

/// Elements lie one after another from the lowest bit up, on a little-endian host.
uint64_t read_code(const char* bytes, size_t index, int width) {
  const size_t bit = index * width;
  uint64_t code = 0;
  std::memcpy(&code, bytes + (bit / 8), ((bit % 8) + width + 7) / 8);
  return (code >> (bit % 8)) & (~uint64_t{0} >> (64 - width));
}

void write_code(char* zeroed_bytes, size_t index, int width, uint64_t code) {
  const size_t bit = index * width;
  if (width == 32) {
    std::memcpy(zeroed_bytes + (bit / 8), &code, 4);
    return;
  }
  code = (code & (~uint64_t{0} >> (64 - width))) << (bit % 8);
  for (char* byte = zeroed_bytes + (bit / 8); code != 0; code >>= 8, ++byte) {
    *byte = static_cast<char>(*byte | code);
  }
}

}  // namespace

std::optional<DType> dtype_named(std::string_view name) {
  for (bp_dtype dtype = 0; dtype < 64; ++dtype) {
    const char* known = bp_dtype_name(dtype);
    if (known != nullptr && name == known) return static_cast<DType>(dtype);
  }
  return std::nullopt;
}

bool is_float(DType dtype) { return epsilon(dtype) != 0; }

double epsilon(DType dtype) {
  if (dtype == DType::f32) return FLT_EPSILON;
  if (dtype == DType::f64) return DBL_EPSILON;
  const SmallFloat* format = small_float(dtype);
  return format == nullptr ? 0 : format->epsilon();
}

double lowest(DType dtype) {
  if (const SmallFloat* format = small_float(dtype)) return format->lowest();
  if (is_float(dtype)) return -highest(dtype);
  return is_signed_integer(dtype) ? -std::ldexp(1.0, bits(dtype) - 1) : 0;
}

double highest(DType dtype) {
  if (dtype == DType::f32) return FLT_MAX;
  if (dtype == DType::f64) return DBL_MAX;
  if (dtype == DType::boolean) return 1;
  if (const SmallFloat* format = small_float(dtype)) return format->highest();
  const double limit = std::ldexp(1.0, bits(dtype) - (is_signed_integer(dtype) ? 1 : 0));
  return std::floor(std::nextafter(limit, 0));
}

std::vector<double> elements(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  const size_t count = tensor.size();
  if (dtype == DType::f32) return {tensor.data<float>(), tensor.data<float>() + count};
  if (dtype == DType::f64) return {tensor.data<double>(), tensor.data<double>() + count};
  const auto* bytes = static_cast<const char*>(tensor.data());
  const SmallFloat* format = small_float(dtype);
  const int width = bits(dtype);
  const bool sign = is_signed_integer(dtype);
  std::vector<double> values(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t code = read_code(bytes, i, width);
    if (format != nullptr) {
      values[i] = format->decode(code);
    } else if (sign) {
      values[i] = static_cast<double>(static_cast<int64_t>(code << (64 - width)) >> (64 - width));
    } else {
      values[i] = static_cast<double>(code);
    }
  }
  return values;
}

std::string pack(DType dtype, const std::vector<double>& values) {
  const SmallFloat* format = small_float(dtype);
  const int width = bits(dtype);
  const double low = lowest(dtype);
  const double high = highest(dtype);
  const auto encode = [&](double value) -> uint64_t {
    if (format != nullptr) return format->encode(value);
    if (dtype == DType::f64) return std::bit_cast<uint64_t>(value);
    if (dtype == DType::f32) {
      if (std::isfinite(value)) value = std::clamp(value, low, high);
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    }
    value = std::isnan(value) ? 0 : std::clamp(std::nearbyint(value), low, high);
    return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value))
                     : static_cast<uint64_t>(value);
  };
  std::string bytes(((values.size() * width) + 7) / 8, '\0');
  for (size_t i = 0; i < values.size(); ++i) write_code(bytes.data(), i, width, encode(values[i]));
  return bytes;
}

Tensor make_tensor(DType dtype, const Shape& shape, const std::vector<double>& values) {
  Tensor tensor = Tensor::empty(dtype, shape);
  pack(dtype, values).copy(static_cast<char*>(tensor.data()), tensor.bytes());
  return tensor;
}

size_t element_count(const Shape& shape) {
  size_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

std::string type_text(const Tensor& tensor) {
  return bp::concat(to_string(tensor.dtype()), tensor.shape());
}

}  // namespace backplane
