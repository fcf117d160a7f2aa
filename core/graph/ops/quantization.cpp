// Ops that make, read or compute with quantised and packed tensors.
#include <algorithm>
#include <bit>

#include "graph/ops/rows.hpp"

namespace bp::ops {
namespace {

/// Whether the input is absent, or has one element for all that is known of it.
bool may_be_single(const Inference& in, size_t i) {
  if (!in.has(i) || !in.ranked(i)) return true;
  return std::ranges::none_of(in.shape(i), [](const Dim& dim) { return never_equal(dim, 1); });
}

void expect_count(const Inference& in, size_t i, const Dim& count) {
  if (!in.has(i) || !in.ranked(i)) return;
  in.require(!never_equal(product(in.shape(i)), count),
             "input {} has shape {}, and must have {} elements", in.node.def->input(i).name,
             in.shape(i), count);
}

/// One scale and zero point for the tensor, for each position along the axis, or for each block.
void check_scales(Inference& in) {
  const int64_t block = in.at_least("block_size", 0);
  same_shape(in);
  if (block == 0 && may_be_single(in, 1)) return expect_count(in, 2, product(in.shape(1)));
  Dims shape = in.shape(0);
  const size_t axis = in.axis(shape.size());
  if (block == 0) {
    shape = Dims{shape[axis]};
  } else {
    shape[axis] = ceil_div(shape[axis], block);
  }
  in.expect(1, shape);
  in.expect(2, shape);
}

void quantize(Inference& in) {
  const DType zero = in.has(2) ? in.facts(2).dtype : DType::u8;
  const DType to = in.output().dtype =
      in.flag("output_dtype") ? in.dtype_attribute("output_dtype") : zero;
  in.require(!in.has(2) || zero == DType::unknown || zero == to,
             "output_dtype is {}, and the zero point is {}", to, zero);
  const DType precision = in.dtype_attribute("precision", DType::f32);
  in.require(contains(kFloats, precision), "the precision cannot be {}", precision);
  check_scales(in);
}

void dequantize(Inference& in) {
  in.output().dtype =
      in.flag("output_dtype") ? in.dtype_attribute("output_dtype") : in.facts(1).dtype;
  check_scales(in);
}

void dynamic_quantize(Inference& in) {
  same_shape(in);
  in.set(1, {});
  in.set(2, {});
}

/// A scale or zero point is one number, or one for each row of the left matrix or each column of
/// the right.
void expect_per_line(const Inference& in, size_t i, size_t matrix, bool rows) {
  if (may_be_single(in, i)) return;
  Dims shape = in.shape(matrix);
  if (shape.size() < 2) return in.expect_single(i);
  if (in.shape(i).size() == 1) return in.expect(i, {shape[shape.size() - (rows ? 2 : 1)]});
  shape[shape.size() - (rows ? 1 : 2)] = 1;
  in.expect_broadcasts_to(i, shape);
}

void matmul_integer(Inference& in) {
  in.set(0, matmul_shape(in, in.shape(0), in.shape(1)));
  expect_per_line(in, 2, 0, true);
  expect_per_line(in, 3, 1, false);
}

void qlinear_matmul(Inference& in) {
  in.set(0, matmul_shape(in, in.shape(0), in.shape(3)));
  for (const size_t i : {1, 2}) expect_per_line(in, i, 0, true);
  for (const size_t i : {4, 5}) expect_per_line(in, i, 3, false);
  for (const size_t i : {6, 7}) in.expect_single(i);
}

void row_quantized_matmul(Inference& in) {
  Dims shape = in.shape_at_least(0, 1);
  const Dims& weights = in.shape(1, 2);
  const size_t inner = in.flag("transB") ? 1 : 0;
  in.same(shape.back(), weights[inner], "the inner dimensions");
  shape.back() = weights[1 - inner];
  in.expect(2, {shape.back()});
  in.set(0, std::move(shape));
}

void expect_per_filter(const Inference& in, size_t i, size_t weights) {
  if (!may_be_single(in, i)) in.expect(i, {in.shape(weights)[0]});
}

void conv_integer(Inference& in) {
  convolve(in, 1, SIZE_MAX);
  in.expect_single(2);
  expect_per_filter(in, 3, 1);
}

void qlinear_conv(Inference& in) {
  convolve(in, 3, 8);
  for (const size_t i : {1, 2, 6, 7}) in.expect_single(i);
  for (const size_t i : {4, 5}) expect_per_filter(in, i, 3);
}

void matmul_n_bits(Inference& in) {
  enum : size_t { kScales = 2, kZeroPoints, kGroups, kBias };
  const int64_t k = in.at_least("K", 1);
  const Dim n = in.at_least("N", 1);
  const int64_t width = in.at_least("bits", 2);
  const int64_t block = in.at_least("block_size", 16);
  in.require(width == 2 || width == 4 || width == 8, "bits is {}, and must be 2, 4 or 8", width);
  in.require(std::has_single_bit(static_cast<uint64_t>(block)), "block_size must be a power of 2");
  const Dim blocks = ceil_div(k, block);
  expect_count(in, 1, n * blocks * (block * width / 8));
  expect_count(in, kScales, n * blocks);
  if (in.has(kZeroPoints) && in.facts(kZeroPoints).dtype != DType::unknown) {
    const bool packed = in.facts(kZeroPoints).dtype == DType::u8;
    expect_count(in, kZeroPoints, n * (packed ? ceil_div(blocks * width, 8) : blocks));
  }
  if (in.has(kGroups) && in.shape(kGroups, 1)[0] != k) in.expect(kGroups, {blocks * block});
  in.expect(kBias, {n});
  Dims shape = in.shape_at_least(0, 1);
  in.same(shape.back(), k, "the last dimension of A and K");
  shape.back() = n;
  in.set(0, std::move(shape));
}

void gather_block_quantized(Inference& in) {
  enum : size_t { kIndices = 1, kScales, kZeroPoints };
  const int64_t width = in.facts(0).dtype == DType::u8 ? in.at_least("bits", 2) : 4;
  in.require(width == 2 || width == 4 || width == 8, "bits is {}, and must be 2, 4 or 8", width);
  const int64_t per_element = in.facts(0).dtype == DType::u8 ? 8 / width : 1;
  Dims table = in.shape_at_least(0, 1);
  if (table.size() == 3 && in.shape(kScales).size() == 2) table = {table[0], table[1] * table[2]};
  const size_t gathered = in.axis(in.node.get_int("gather_axis"), table.size());
  const size_t quantized = in.axis(in.node.get_int("quantize_axis"), table.size());
  in.require(per_element == 1 || (gathered == 0 && quantized > 0 && quantized + 1 == table.size()),
             "codes packed in bytes are gathered along the first axis, in blocks along the last");
  table.back() = table.back() * per_element;
  Dims blocks = table;
  blocks[quantized] = ceil_div(table[quantized], in.at_least("block_size", 1));
  in.expect(kScales, blocks);
  blocks.back() = ceil_div(blocks.back(), per_element);
  in.expect(kZeroPoints, blocks);
  in.set(0,
         joined(joined(part(table, 0, gathered), in.shape(kIndices)), part(table, gathered + 1)));
}

/// How many words of this dtype hold `codes` codes.
Dim packed_length(const Inference& in, const Dim& codes, DType word) {
  const bool grouped = !in.node.has("bits");
  in.require(in.node.has("radix") == grouped && in.node.has("group_size") == grouped,
             "it needs either bits, or both radix and group_size");
  int64_t group = 1;
  int64_t width = 0;
  if (grouped) {
    const int64_t radix = in.at_least("radix", 2);
    in.require(radix <= 256, "radix is {}, and must be from 2 to 256", radix);
    group = in.at_least("group_size", 1);
    Dim count = 1;
    for (int64_t i = 0; i < group; ++i) count = count * radix;
    width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count.value() - 1)));
  } else {
    width = in.at_least("bits", 1);
    in.require(width <= 8, "bits is {}, and must be from 1 to 8", width);
  }
  if (word == DType::unknown) return Dim::symbol();
  return ceil_div(ceil_div(codes, group) * width, static_cast<int64_t>(bits(word)));
}

void pack(Inference& in) {
  const DType word = in.output().dtype = in.dtype_attribute("output_type");
  Dims shape = in.shape(0);
  Dim& extent = shape[in.axis(shape.size())];
  extent = packed_length(in, extent, word);
  in.set(0, std::move(shape));
}

void unpack(Inference& in) {
  Dims shape = in.shape(0);
  Dim& extent = shape[in.axis(shape.size())];
  const Dim count = in.scalar(1);
  in.same(extent, packed_length(in, count, in.facts(0).dtype), "the words given and needed");
  extent = count;
  in.set(0, std::move(shape));
}

struct BlockFormat {
  char name[8];
  int16_t elements;
  int16_t bytes;
};

constexpr BlockFormat kGgufFormats[] = {
    {"q4_0", 32, 18},     {"q4_1", 32, 20},    {"q5_0", 32, 22},     {"q5_1", 32, 24},
    {"q8_0", 32, 34},     {"q8_1", 32, 36},    {"q2_k", 256, 84},    {"q3_k", 256, 110},
    {"q4_k", 256, 144},   {"q5_k", 256, 176},  {"q6_k", 256, 210},   {"q8_k", 256, 292},
    {"iq2_xxs", 256, 66}, {"iq2_xs", 256, 74}, {"iq3_xxs", 256, 98}, {"iq1_s", 256, 50},
    {"iq4_nl", 32, 18},   {"iq3_s", 256, 110}, {"iq2_s", 256, 82},   {"iq4_xs", 256, 136},
    {"iq1_m", 256, 56},   {"tq1_0", 256, 54},  {"tq2_0", 256, 66},   {"mxfp4", 32, 17},
    {"nvfp4", 64, 36},    {"q1_0", 128, 18},   {"q2_0", 64, 18},
};

void dequantize_packed(Inference& in) {
  in.output().dtype = in.dtype_attribute("output_dtype");
  const std::string_view name = in.node.get_string("format");
  const BlockFormat* format = std::ranges::find_if(
      kGgufFormats, [&](const BlockFormat& known) { return name == concat("gguf:", +known.name); });
  in.require(format != std::end(kGgufFormats), "the format {} is unknown", quote(name));
  const auto shape = in.node.get_ints("shape");
  in.require(!shape.empty(), "the shape must have rank 1 or more");
  const auto count = static_cast<int64_t>(element_count(shape));
  in.divide(shape.back(), format->elements, "the last dimension");
  in.expect(0, {count / format->elements * format->bytes});
  in.set(0, Dims(shape.begin(), shape.end()));
}

constexpr const char* kConvOptions = BP_WINDOW "group:int=1 kernel_shape:ints";

constexpr Row kRows[] = {
    {"QuantizeLinear",
     "x:T y_scale:U y_zero_point:V? -> y:V; "
     "T=f32|half|i32 U=f32|half|i32|f8e8m0 V=byte|i16|u16|float8|float6|packed",
     "axis:int=1 block_size:int=0 output_dtype:int=0 precision:int=0 saturate:flag=1", 0, quantize},
    {"DequantizeLinear",
     "x:T x_scale:U x_zero_point:T? -> y:V; "
     "T=byte|i16|u16|i32|float8|float6|packed U=f32|half|f8e8m0 V=f32|half",
     "axis:int=1 block_size:int=0 output_dtype:int=0", 0, dequantize},
    {"DynamicQuantizeLinear", "x:f32 -> y:u8 y_scale:f32 y_zero_point:u8", "", 0, dynamic_quantize},
    {"MatMulInteger", "A:T B:U a_zero_point:T? b_zero_point:U? -> Y:i32; T=byte U=byte", "", kHeavy,
     matmul_integer},
    {"QLinearMatMul",
     "a:T a_scale:U a_zero_point:T b:V b_scale:U b_zero_point:V y_scale:U y_zero_point:W -> y:W; "
     "T=byte|float8 U=f32|half V=byte|float8 W=byte|float8",
     "", kHeavy, qlinear_matmul},
    {"RowQuantizedMatMul", "A:f32 B:i8 b_scale:f32 -> Y:f32", "transB:flag=0", kHeavy,
     row_quantized_matmul},
    {"ConvInteger", "x:T w:U x_zero_point:T? w_zero_point:U? -> y:i32; T=byte U=byte", kConvOptions,
     kHeavy | kSpatial, conv_integer},
    {"QLinearConv",
     "x:T x_scale:f32 x_zero_point:T w:U w_scale:f32 w_zero_point:U y_scale:f32 y_zero_point:V "
     "B:i32? -> y:V; T=byte U=byte V=byte",
     kConvOptions, kHeavy | kSpatial, qlinear_conv},
    {"MatMulNBits",
     "A:T B:u8 scales:T zero_points:U? g_idx:i32? bias:T? -> Y:T; T=f32|half U=u8|f32|half",
     "K:int! N:int! accuracy_level:int=0 bits:int=4 block_size:int!", kHeavy, matmul_n_bits},
    {"GatherBlockQuantized",
     "data:T indices:U scales:V zero_points:T? -> output:V; T=u8|u4|i4 U=i32|i64 V=f32|half",
     "bits:int=4 block_size:int=128 gather_axis:int=0 quantize_axis:int=1", 0,
     gather_block_quantized},
    {"Pack", "X:u8 -> Y:T; T=u8|u32",
     "axis:int=-1 bits:int group_size:int output_type:int=2 radix:int", 0, pack},
    {"Unpack", "X:T count:i64! -> Y:u8; T=u8|u32", "axis:int=-1 bits:int group_size:int radix:int",
     0, unpack},
    {"DequantizePacked", "x:u8 -> y:T; T=float", "format:string! output_dtype:int=1 shape:ints!", 0,
     dequantize_packed},
};

}  // namespace

std::span<const Row> quantization_rows() { return kRows; }

}  // namespace bp::ops
