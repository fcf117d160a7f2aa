// Element types, sets of them, and the sizes of tensors.
#pragma once

#include <backplane/plugin.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bp {

enum class DType : bp_dtype {
  unknown = 0,
  f32 = BP_F32,
  f64 = BP_F64,
  f16 = BP_F16,
  bf16 = BP_BF16,
  i8 = BP_I8,
  i16 = BP_I16,
  i32 = BP_I32,
  i64 = BP_I64,
  u8 = BP_U8,
  u16 = BP_U16,
  u32 = BP_U32,
  u64 = BP_U64,
  boolean = BP_BOOL,
  f8e4m3fn = BP_F8E4M3FN,
  f8e4m3fnuz = BP_F8E4M3FNUZ,
  f8e5m2 = BP_F8E5M2,
  f8e5m2fnuz = BP_F8E5M2FNUZ,
  f8e8m0 = BP_F8E8M0,
  f6e2m3 = BP_F6E2M3,
  f6e3m2 = BP_F6E3M2,
  f4e2m1 = BP_F4E2M1,
  i4 = BP_I4,
  u4 = BP_U4,
  i2 = BP_I2,
  u2 = BP_U2,
};

/// Sets of dtypes are the ABI's bit masks.
constexpr bp_dtypes bit(DType dtype) { return BP_DTYPE_BIT(static_cast<unsigned>(dtype)); }
constexpr bool contains(bp_dtypes set, DType dtype) { return (set & bit(dtype)) != 0; }
constexpr bp_dtypes kHalves = bit(DType::f16) | bit(DType::bf16);
constexpr bp_dtypes kFloats = kHalves | bit(DType::f32) | bit(DType::f64);
constexpr bp_dtypes kIndices = bit(DType::i32) | bit(DType::i64);
constexpr bp_dtypes kSigned = kIndices | bit(DType::i8) | bit(DType::i16);
constexpr bp_dtypes kUnsigned =
    bit(DType::u8) | bit(DType::u16) | bit(DType::u32) | bit(DType::u64);
constexpr bp_dtypes kIntegers = kSigned | kUnsigned;
constexpr bp_dtypes kAnyDType = ~bp_dtypes{0};

/// Nothing for a number that is no dtype of ours, such as ONNX's strings.
std::optional<DType> dtype_from_number(int64_t number);
std::optional<DType> dtype_from_name(std::string_view name);
/// "f32"; "?" for `unknown`.
const char* name(DType dtype);
size_t bits(DType dtype);
/// The known dtypes of a set, floats first.
std::vector<DType> members(bp_dtypes set);
std::vector<std::string> name_list(bp_dtypes set);
/// "f32, f16"
std::string names(bp_dtypes set);
inline void append(std::string& text, DType dtype) { text += name(dtype); }

using Shape = std::vector<int64_t>;
constexpr size_t kMaxRank = 32;
constexpr int64_t kMaxElements = int64_t{1} << 40;

/// Both throw for a negative dimension, and past kMaxRank or kMaxElements.
size_t element_count(std::span<const int64_t> shape);
size_t byte_count(DType dtype, std::span<const int64_t> shape);

/// Element `index` of an array of kFloats, kIntegers or bool. The bytes need not be aligned.
double load_real(DType dtype, const void* bytes, size_t index);
int64_t load_int(DType dtype, const void* bytes, size_t index);
/// Reals round to nearest, and integers wrap.
void store_real(DType dtype, void* bytes, size_t index, double value);
void store_int(DType dtype, void* bytes, size_t index, int64_t value);

}  // namespace bp
