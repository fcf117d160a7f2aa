#include "reference/elements.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "reference/minifloat.hpp"

namespace reference {
namespace {

using backplane::plugin::DTypes;

constexpr DTypes kSigned{DType::i2, DType::i4, DType::i8, DType::i16, DType::i32, DType::i64};
constexpr DTypes kUnsigned{DType::u2,  DType::u4,  DType::u8,     DType::u16,
                           DType::u32, DType::u64, DType::boolean};
constexpr double kTwoTo63 = 0x1p63;

/// The elements of up to 16 bits, as bit patterns. Packed ones fill each byte from its low end.
class Codes {
 public:
  explicit Codes(Value value) : bytes_(value.data<uint8_t>()), width_(bits(value.dtype())) {}

  uint32_t get(Index index) const {
    const auto [byte, shift] = place(index);
    uint32_t pair = byte[0];
    if (shift + width_ > 8) pair |= uint32_t{byte[1]} << 8U;
    return (pair >> shift) & mask();
  }
  void set(Index index, uint32_t code) const {
    const auto [byte, shift] = place(index);
    const uint32_t kept = ~(mask() << shift);
    const uint32_t placed = (code & mask()) << shift;
    byte[0] = (byte[0] & kept) | placed;
    if (shift + width_ > 8) byte[1] = (byte[1] & (kept >> 8U)) | (placed >> 8U);
  }

 private:
  std::pair<uint8_t*, unsigned> place(Index index) const {
    const size_t bit = static_cast<size_t>(index) * width_;
    return {bytes_ + (bit / 8), bit % 8};
  }
  uint32_t mask() const { return (1U << width_) - 1; }

  uint8_t* bytes_;
  unsigned width_;
};

template <class To, class From>
To convert(From value) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    if (std::is_same_v<To, uint64_t> && value >= kTwoTo63) {
      return static_cast<To>(static_cast<uint64_t>(to_int(value - kTwoTo63)) + (1ULL << 63U));
    }
    return static_cast<To>(to_int(value));
  } else {
    return static_cast<To>(value);
  }
}

template <class To, class From>
void convert(To* to, Index to_step, const From* from, Index from_step, Index count) {
  for (Index i = 0; i < count; ++i) to[i * to_step] = convert<To>(from[i * from_step]);
}

/// Calls `body` with a typed pointer to the elements. False if C++ has no type for them.
template <class Body>
bool with_native(Value value, const Body& body) {
  switch (value.dtype()) {
    case DType::f32: body(value.data<float>()); break;
    case DType::f64: body(value.data<double>()); break;
    case DType::i8: body(value.data<int8_t>()); break;
    case DType::i16: body(value.data<int16_t>()); break;
    case DType::i32: body(value.data<int32_t>()); break;
    case DType::i64: body(value.data<int64_t>()); break;
    case DType::u8: body(value.data<uint8_t>()); break;
    case DType::u16: body(value.data<uint16_t>()); break;
    case DType::u32: body(value.data<uint32_t>()); break;
    case DType::u64: body(value.data<uint64_t>()); break;
    default: return false;
  }
  return true;
}

/// Between codes and values, for the dtypes that C++ has no type for.
class Coding {
 public:
  explicit Coding(DType dtype) : dtype_(dtype), format_(Minifloat::of(dtype)) {}

  double decode(uint32_t code) const {
    if (format_ != nullptr) return format_->decode(code);
    if (dtype_ == DType::f8e8m0) return decode_exponent(code);
    if (dtype_ == DType::boolean) return code != 0 ? 1 : 0;
    const int sign = is_signed(dtype_) ? 1 << (bits(dtype_) - 1) : 0;
    return (static_cast<int>(code) ^ sign) - sign;
  }
  template <class T>
  uint32_t encode(T value) const {
    if (format_ != nullptr) return format_->encode(static_cast<double>(value));
    if (dtype_ == DType::f8e8m0) return encode_exponent(static_cast<double>(value));
    if (dtype_ == DType::boolean) return value != 0 ? 1 : 0;
    return convert<uint32_t>(value);
  }

 private:
  DType dtype_;
  const Minifloat* format_;
};

template <class T>
void load_as(Value from, Index first, Index count, T* to, Index step) {
  if (count == 0) return;
  if (with_native(from, [&](const auto* data) { convert(to, 1, data + first, step, count); })) {
    return;
  }
  const Codes codes(from);
  const Coding coding(from.dtype());
  for (Index i = 0; i < count; ++i) to[i] = convert<T>(coding.decode(codes.get(first + i * step)));
}

template <class T>
void store_as(Value to, Index first, Index count, const T* from, Index step) {
  if (!to || count == 0) return;
  if (with_native(to, [&](auto* data) { convert(data + first, step, from, 1, count); })) return;
  const Codes codes(to);
  const Coding coding(to.dtype());
  for (Index i = 0; i < count; ++i) codes.set(first + i * step, coding.encode(from[i]));
}

template <class T>
T scalar(Value value, T result) {
  if (count(value) > 0) load(value, 0, 1, &result);
  return result;
}

}  // namespace

bool is_integer(DType dtype) { return (kSigned | kUnsigned).contains(dtype); }

bool is_signed(DType dtype) { return !kUnsigned.contains(dtype); }

double lowest(DType dtype) {
  if (dtype == DType::f8e8m0) return decode_exponent(0);
  if (!is_integer(dtype)) return -highest(dtype);
  return is_signed(dtype) ? -highest(dtype) - 1 : 0;
}

double highest(DType dtype) {
  if (const Minifloat* format = Minifloat::of(dtype)) return format->decode(format->largest);
  switch (dtype) {
    case DType::boolean: return 1;
    case DType::f8e8m0: return 1 / decode_exponent(0);
    case DType::f32: return std::numeric_limits<float>::max();
    case DType::f64: return std::numeric_limits<double>::max();
    default: return std::ldexp(is_signed(dtype) ? 0.5 : 1, static_cast<int>(bits(dtype))) - 1;
  }
}

double round_to(DType dtype, double value) {
  if (dtype == DType::f32) return static_cast<float>(value);
  const Minifloat* format = Minifloat::of(dtype);
  return format == nullptr ? value : format->decode(format->encode(value));
}

int64_t to_int(double value) {
  if (std::fabs(value) < kTwoTo63) return static_cast<int64_t>(value);
  if (std::isnan(value)) return 0;
  return value < 0 ? INT64_MIN : INT64_MAX;
}

void load(Value from, Index first, Index count, double* to, Index step) {
  load_as(from, first, count, to, step);
}

void load(Value from, Index first, Index count, int64_t* to, Index step) {
  load_as(from, first, count, to, step);
}

void store(Value to, Index first, Index count, const double* from, Index step) {
  store_as(to, first, count, from, step);
}

void store(Value to, Index first, Index count, const int64_t* from, Index step) {
  store_as(to, first, count, from, step);
}

void move_elements(Value to, Index to_first, Value from, Index from_first, Index count,
                   Index to_step, Index from_step) {
  if (count == 0) return;
  const auto move_whole = [&]<Index Width>() {
    char* target = to.data<char>() + to_first * Width;
    const char* source = from.data<char>() + from_first * Width;
    if (to_step == 1 && from_step == 1) {
      std::memmove(target, source, count * Width);
      return;
    }
    for (Index i = 0; i < count; ++i) {
      std::memcpy(target + i * to_step * Width, source + i * from_step * Width, Width);
    }
  };
  switch (bits(to.dtype())) {
    case 8: return move_whole.operator()<1>();
    case 16: return move_whole.operator()<2>();
    case 32: return move_whole.operator()<4>();
    case 64: return move_whole.operator()<8>();
    default: break;
  }
  const Codes target(to);
  const Codes source(from);
  for (Index i = 0; i < count; ++i) {
    target.set(to_first + i * to_step, source.get(from_first + i * from_step));
  }
}

void fill_with_zeros(Value to) {
  if (count(to) > 0) std::memset(to.data(), 0, to.bytes());
}

Index count(Value value) { return value ? static_cast<Index>(value.size()) : 0; }

Reals reals(Value value) {
  Reals result(count(value));
  load(value, 0, count(value), result.data());
  return result;
}

Ints ints(Value value) {
  Ints result(count(value));
  load(value, 0, count(value), result.data());
  return result;
}

Reals reals_or(Value value, Index size, double absent) {
  return value ? reals(value) : Reals(size, absent);
}

double real_scalar(Value value, double absent) { return scalar(value, absent); }

int64_t int_scalar(Value value, int64_t absent) { return scalar(value, absent); }

void write(Value to, const Reals& from) { store(to, 0, count(to), from.data()); }

void write(Value to, const Ints& from) { store(to, 0, count(to), from.data()); }

void load_keys(Value from, Index first, Index count, int64_t* to, Index step) {
  if (is_integer(from.dtype())) {
    load(from, first, count, to, step);
    for (Index i = 0; from.dtype() == DType::u64 && i < count; ++i) to[i] ^= INT64_MIN;
    return;
  }
  for_pieces<double>(count, [&](Index done, Reals& piece) {
    load(from, first + done * step, std::ssize(piece), piece.data(), step);
    for (const double real : piece) {
      const auto magnitude = std::bit_cast<int64_t>(std::fabs(real));
      *to++ = std::isnan(real) ? INT64_MAX : real < 0 ? -magnitude : magnitude;
    }
  });
}

}  // namespace reference
