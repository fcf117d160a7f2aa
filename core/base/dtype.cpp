#include "base/dtype.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.hpp"

namespace bp {
namespace {

struct Row {
  DType dtype;
  const char* name;
  size_t bits;
};

constexpr std::array kRows{
    Row{DType::f32, "f32", 32},
    Row{DType::f64, "f64", 64},
    Row{DType::f16, "f16", 16},
    Row{DType::bf16, "bf16", 16},
    Row{DType::i8, "i8", 8},
    Row{DType::i16, "i16", 16},
    Row{DType::i32, "i32", 32},
    Row{DType::i64, "i64", 64},
    Row{DType::u8, "u8", 8},
    Row{DType::u16, "u16", 16},
    Row{DType::u32, "u32", 32},
    Row{DType::u64, "u64", 64},
    Row{DType::boolean, "bool", 8},
    Row{DType::f8e4m3fn, "f8e4m3fn", 8},
    Row{DType::f8e4m3fnuz, "f8e4m3fnuz", 8},
    Row{DType::f8e5m2, "f8e5m2", 8},
    Row{DType::f8e5m2fnuz, "f8e5m2fnuz", 8},
    Row{DType::f8e8m0, "f8e8m0", 8},
    Row{DType::f6e2m3, "f6e2m3", 6},
    Row{DType::f6e3m2, "f6e3m2", 6},
    Row{DType::f4e2m1, "f4e2m1", 4},
    Row{DType::i4, "i4", 4},
    Row{DType::u4, "u4", 4},
    Row{DType::i2, "i2", 2},
    Row{DType::u2, "u2", 2},
};

constexpr auto kByNumber = [] {
  std::array<Row, 64> rows{};
  rows.fill({DType::unknown, "?", 0});
  for (const Row& row : kRows) rows[static_cast<size_t>(row.dtype)] = row;
  return rows;
}();

/// A 16-bit IEEE-style format: f16 has 10 bits of fraction and bf16 has 7.
struct Half {
  int fraction;

  int bias() const { return (1 << (14 - fraction)) - 1; }
  int infinity() const { return ((2 * bias()) + 1) << fraction; }

  double decode(uint16_t code) const {
    const int magnitude = code & 0x7FFF;
    const int exponent = std::max(magnitude >> fraction, 1);
    double value =
        std::ldexp(magnitude - ((exponent - 1) << fraction), exponent - bias() - fraction);
    if (magnitude == infinity()) value = std::numeric_limits<double>::infinity();
    if (magnitude > infinity()) value = std::numeric_limits<double>::quiet_NaN();
    return code == magnitude ? value : -value;
  }

  uint16_t encode(double value) const {
    if (std::isnan(value)) return 0x7FFF;
    int magnitude = infinity();
    if (std::isfinite(value)) {
      const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias(), 1);
      const double steps = std::ldexp(std::abs(value), fraction + bias() - exponent);
      magnitude =
          std::min(magnitude, ((exponent - 1) << fraction) + static_cast<int>(std::rint(steps)));
    }
    return static_cast<uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
  }
};

Half half(DType dtype) { return {dtype == DType::f16 ? 10 : 7}; }

template <class T>
T load(const void* bytes, size_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(bytes) + (index * sizeof value), sizeof value);
  return value;
}

template <class T>
void store(void* bytes, size_t index, T value) {
  std::memcpy(static_cast<char*>(bytes) + (index * sizeof value), &value, sizeof value);
}

int64_t truncate(double value) {
  constexpr double kLimit = 0x1p63;
  if (std::isnan(value)) return 0;
  return value >= kLimit ? INT64_MAX : static_cast<int64_t>(std::max(value, -kLimit));
}

}  // namespace

std::optional<DType> dtype_from_number(int64_t number) {
  if (number < 0 || number >= std::ssize(kByNumber)) return std::nullopt;
  const DType dtype = kByNumber[static_cast<size_t>(number)].dtype;
  return dtype == DType::unknown ? std::nullopt : std::optional(dtype);
}

std::optional<DType> dtype_from_name(std::string_view name) {
  for (const Row& row : kRows) {
    if (name == row.name) return row.dtype;
  }
  return std::nullopt;
}

const char* name(DType dtype) { return kByNumber[static_cast<size_t>(dtype)].name; }

size_t bits(DType dtype) { return kByNumber[static_cast<size_t>(dtype)].bits; }

std::vector<DType> members(bp_dtypes set) {
  std::vector<DType> found;
  for (const Row& row : kRows) {
    if (contains(set, row.dtype)) found.push_back(row.dtype);
  }
  return found;
}

std::vector<std::string> name_list(bp_dtypes set) {
  std::vector<std::string> found;
  for (const DType dtype : members(set)) found.emplace_back(name(dtype));
  return found;
}

std::string names(bp_dtypes set) { return join(name_list(set)); }

size_t element_count(std::span<const int64_t> shape) {
  if (shape.size() > kMaxRank) {
    fail(BP_UNSUPPORTED, "a tensor has rank ", shape.size(), ", and the limit is ", kMaxRank);
  }
  // Zeros are left out of the product, so that no partial product of a valid shape overflows.
  int64_t count = 1;
  bool empty = false;
  for (const int64_t extent : shape) {
    if (extent < 0) fail(BP_INVALID, "the shape ", shape, " has a negative dimension");
    empty = empty || extent == 0;
    if (__builtin_mul_overflow(count, std::max<int64_t>(extent, 1), &count) ||
        count > kMaxElements) {
      fail(BP_UNSUPPORTED, "a tensor of shape ", shape, " is over the limit of 2^40 elements");
    }
  }
  return empty ? 0 : static_cast<size_t>(count);
}

size_t byte_count(DType dtype, std::span<const int64_t> shape) {
  return ((element_count(shape) * bits(dtype)) + 7) / 8;
}

double load_real(DType dtype, const void* bytes, size_t index) {
  if (dtype == DType::f32) return load<float>(bytes, index);
  if (dtype == DType::f64) return load<double>(bytes, index);
  if (dtype == DType::u64) return static_cast<double>(load<uint64_t>(bytes, index));
  if (contains(kHalves, dtype)) return half(dtype).decode(load<uint16_t>(bytes, index));
  return static_cast<double>(load_int(dtype, bytes, index));
}

int64_t load_int(DType dtype, const void* bytes, size_t index) {
  if (contains(kFloats, dtype)) return truncate(load_real(dtype, bytes, index));
  switch (dtype) {
    case DType::boolean: return load<uint8_t>(bytes, index) != 0 ? 1 : 0;
    case DType::i8: return load<int8_t>(bytes, index);
    case DType::u8: return load<uint8_t>(bytes, index);
    case DType::i16: return load<int16_t>(bytes, index);
    case DType::u16: return load<uint16_t>(bytes, index);
    case DType::i32: return load<int32_t>(bytes, index);
    case DType::u32: return load<uint32_t>(bytes, index);
    case DType::i64:
    case DType::u64: return load<int64_t>(bytes, index);
    default: fail(BP_UNSUPPORTED, "the core does not read ", dtype, " elements");
  }
}

void store_real(DType dtype, void* bytes, size_t index, double value) {
  if (dtype == DType::f32) {
    store(bytes, index, static_cast<float>(value));
  } else if (dtype == DType::f64) {
    store(bytes, index, value);
  } else if (contains(kHalves, dtype)) {
    store(bytes, index, half(dtype).encode(value));
  } else {
    store_int(dtype, bytes, index, dtype == DType::boolean ? int64_t{value != 0} : truncate(value));
  }
}

void store_int(DType dtype, void* bytes, size_t index, int64_t value) {
  if (contains(kFloats, dtype)) {
    store_real(dtype, bytes, index, static_cast<double>(value));
  } else if (dtype == DType::boolean) {
    store(bytes, index, value != 0);
  } else if (contains(kIntegers, dtype)) {
    // The low bytes come first on every supported machine.
    const size_t width = bits(dtype) / 8;
    std::memcpy(static_cast<char*>(bytes) + (index * width), &value, width);
  } else {
    fail(BP_UNSUPPORTED, "the core does not write ", dtype, " elements");
  }
}

}  // namespace bp
