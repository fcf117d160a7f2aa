#include <cmath>
#include <cstring>
#include <limits>

#include "base/simd.hpp"
#include "elementwise/code_table.hpp"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/vector_loops.cpp"
#include <hwy/foreach_target.h>
// The headers below are read once for each target.
#include <hwy/contrib/math/math-inl.h>

#include "base/vector_codes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace backplane::cpu::HWY_NAMESPACE {
namespace {

using F16 = hwy::float16_t;
using BF16 = hwy::bfloat16_t;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class T>
struct Operand {
  Operand(const LoopArgs& args, size_t index)
      : first(splat(static_cast<float>(*static_cast<const T*>(args.inputs[index])))),
        data(static_cast<const T*>(args.inputs[index])),
        varies(args.steps[index] != 0) {}
  HWY_INLINE Floats at(size_t i, size_t count) const {
    return varies ? load(data + i, count) : first;
  }

  Floats first;
  const T* data;
  bool varies;
};

/// Stores `result(i, lanes)` for each vector.
template <class To, class Result>
HWY_INLINE void fill(const LoopArgs& args, const Result& result) {
  auto* y = static_cast<To*>(args.output);
  for_each_vector(args.count, [=](size_t i, size_t lanes)
                                  CPU_INLINE { store(result(i, lanes), y + i, lanes); });
}

/// The same for `function` of the first operands, with loops of their own for the common steps.
template <class To, class First, class... Rest, class Function>
HWY_INLINE void fill_from(const LoopArgs& args, const Function& function, Operand<First> first,
                          Operand<Rest>... rest) {
  if (first.varies && (!rest.varies && ...)) {
    fill<To>(args, [=](size_t i, size_t n)
                       CPU_INLINE { return function(load(first.data + i, n), rest.first...); });
  } else {
    fill<To>(args, [=](size_t i, size_t n)
                       CPU_INLINE { return function(first.at(i, n), rest.at(i, n)...); });
  }
}

template <class From, class To>
void cast(const LoopArgs& args) {
  const auto* x = static_cast<const From*>(args.inputs[0]);
  fill<To>(args, [x](size_t i, size_t count) HWY_ATTR { return load(x + i, count); });
}

template <Floats (*kFunction)(Floats)>
void unary(const LoopArgs& args) {
  const auto* x = static_cast<const float*>(args.inputs[0]);
  fill<float>(args, [x](size_t i, size_t n) HWY_ATTR { return kFunction(load(x + i, n)); });
}

template <Floats (*kFunction)(Floats, Floats)>
void binary(const LoopArgs& args) {
  fill_from<float>(args, kFunction, Operand<float>(args, 0), Operand<float>(args, 1));
}

void activation(const LoopArgs& args) {
  constexpr size_t kPiece = 1024;
  const auto* x = static_cast<const float*>(args.inputs[0]);
  auto* y = static_cast<float*>(args.output);
  for (size_t i = 0; i < args.count; i += kPiece) {
    const size_t count = std::min(kPiece, args.count - i);
    if (x != y) std::memcpy(y + i, x + i, count * sizeof(float));
    activate(args.parameters, y + i, count);
  }
}

void elu(const LoopArgs& args) {
  const auto* from = static_cast<const float*>(args.inputs[0]);
  const Floats alpha = splat(args.parameters.alpha);
  fill<float>(args, [=](size_t i, size_t count) HWY_ATTR {
    const Floats x = load(from + i, count);
    const Floats below = hn::Mul(alpha, hn::Expm1(kF32, clip(x, -80, 0)));
    return hn::IfThenElse(hn::Lt(x, splat(0)), below, x);
  });
}

template <class Code>
void quantize(const LoopArgs& args) {
  using Limits = std::numeric_limits<Code>;
  const auto to_code = [](Floats x, Floats scale, Floats zero_point) CPU_INLINE {
    const Floats code = hn::Add(hn::Round(hn::Div(x, scale)), zero_point);
    return hn::IfThenElseZero(hn::Eq(code, code), clip(code, Limits::min(), Limits::max()));
  };
  fill_from<Code>(args, to_code, Operand<float>(args, 0), Operand<float>(args, 1),
                  Operand<Code>(args, 2));
}

template <class Code>
void dequantize(const LoopArgs& args) {
  const auto to_real = [](Floats x, Floats scale, Floats zero_point)
                           CPU_INLINE { return hn::Mul(hn::Sub(x, zero_point), scale); };
  fill_from<float>(args, to_real, Operand<Code>(args, 0), Operand<float>(args, 1),
                   Operand<Code>(args, 2));
}

/// A shuffle looks up 16 entries, and gives 0 for a negative index. So each half of the table is
/// eight shuffles, of which a code gets those up to its own row: see CodeTable.
void look_up(const LoopArgs& args) {
  const auto* x = static_cast<const uint8_t*>(args.inputs[0]);
  const auto& table = *static_cast<const CodeTable*>(args.inputs[1]);
  auto* y = static_cast<uint8_t*>(args.output);
  const size_t count = args.count;
  size_t i = 0;
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  const hn::ScalableTag<int8_t> bytes;
  const auto* rows = reinterpret_cast<const int8_t*>(table.differences.data());
  for (; i + hn::MaxLanes(bytes) <= count; i += hn::MaxLanes(bytes)) {
    auto low = hn::LoadU(bytes, reinterpret_cast<const int8_t*>(x + i));
    auto high = hn::Xor(low, hn::Set(bytes, INT8_MIN));
    auto found = hn::Zero(bytes);
    repeat<8>([&](size_t row) CPU_INLINE {
      found ^= hn::TableLookupBytesOr0(hn::LoadDup128(bytes, rows + (16 * row)), low) ^
               hn::TableLookupBytesOr0(hn::LoadDup128(bytes, rows + (16 * row) + 128), high);
      low = hn::SaturatedSub(low, hn::Set(bytes, 16));
      high = hn::SaturatedSub(high, hn::Set(bytes, 16));
    });
    hn::StoreU(found, bytes, reinterpret_cast<int8_t*>(y + i));
  }
#endif
  for (; i < count; ++i) y[i] = table.codes[x[i]];
}

/// For the lanes that a vector function does not cover.
HWY_NOINLINE Floats by_lane(Floats x, float (*function)(float)) {
  float lanes[kLanes];
  store(x, lanes);
  for (float& lane : lanes) lane = function(lane);
  return load(lanes);
}

HWY_INLINE bool all_within(Floats x, float low, float high) {
  return hn::AllTrue(kF32, hn::And(hn::Ge(x, splat(low)), hn::Le(x, splat(high))));
}

/// Up to here, Highway's reduction of an angle is accurate.
constexpr float kLargestAngle = 1000;

Floats absolute(Floats x) { return hn::Abs(x); }
Floats negative(Floats x) { return hn::Neg(x); }
Floats root(Floats x) { return hn::Sqrt(x); }
Floats reciprocal(Floats x) { return hn::Div(splat(1), x); }
Floats round_down(Floats x) { return hn::Floor(x); }
Floats round_up(Floats x) { return hn::Ceil(x); }
Floats round_to_even(Floats x) { return hn::Round(x); }
Floats square(Floats x) { return hn::Mul(x, x); }
Floats cube(Floats x) { return hn::Mul(x, square(x)); }
Floats sine(Floats x) {
  return all_within(x, -kLargestAngle, kLargestAngle) ? hn::Sin(kF32, x) : by_lane(x, sinf);
}
Floats cosine(Floats x) {
  return all_within(x, -kLargestAngle, kLargestAngle) ? hn::Cos(kF32, x) : by_lane(x, cosf);
}
Floats logarithm(Floats x) {
  const bool plain =
      all_within(x, std::numeric_limits<float>::min(), std::numeric_limits<float>::max());
  return plain ? hn::Log(kF32, x) : by_lane(x, logf);
}
Floats softplus(Floats x) {
  return hn::Add(at_least(x, 0), hn::Log1p(kF32, exp(hn::Neg(hn::Abs(x)))));
}
/// tanh(softplus(x)) is n / (n + 2), where n = e^x (e^x + 2).
Floats mish(Floats x) {
  const Floats growth = exp(at_most(x, 20));
  const Floats n = hn::Mul(growth, hn::Add(growth, splat(2)));
  return hn::Mul(x, hn::Div(n, hn::Add(n, splat(2))));
}

Floats sum(Floats a, Floats b) { return hn::Add(a, b); }
Floats difference(Floats a, Floats b) { return hn::Sub(a, b); }
Floats product(Floats a, Floats b) { return hn::Mul(a, b); }
Floats quotient(Floats a, Floats b) { return hn::Div(a, b); }
Floats prelu(Floats x, Floats slope) {
  return hn::IfThenElse(hn::Lt(x, splat(0)), hn::Mul(x, slope), x);
}
/// Unlike the root, this is +0 at -0 and infinite at minus infinity.
Floats half_power(Floats x) {
  return hn::IfThenElse(hn::IsInf(x), splat(kInfinity), hn::Abs(hn::Sqrt(x)));
}

void power(const LoopArgs& args) {
  const auto* x = static_cast<const float*>(args.inputs[0]);
  const auto* exponent = static_cast<const float*>(args.inputs[1]);
  if (args.steps[0] == 1 && args.steps[1] == 0) {
    if (*exponent == 2) return unary<square>(args);
    if (*exponent == 3) return unary<cube>(args);
    if (*exponent == 0.5F) return unary<half_power>(args);
  }
  auto* y = static_cast<float*>(args.output);
  for (size_t i = 0; i < args.count; ++i) {
    y[i] = std::pow(x[i * args.steps[0]], exponent[i * args.steps[1]]);
  }
}

struct Row {
  std::string_view op;
  Loop loop;
  DType from = DType::f32;
  DType to = DType::f32;
};

// The casts come first, since `convert` looks them up on every call.
constexpr Row kRows[] = {
    {"Cast", cast<float, BF16>, DType::f32, DType::bf16},
    {"Cast", cast<BF16, float>, DType::bf16},
    {"Cast", cast<float, float>},
    {"Cast", cast<float, F16>, DType::f32, DType::f16},
    {"Cast", cast<F16, float>, DType::f16},
    {"Cast", cast<uint8_t, float>, DType::u8},
    {"Cast", cast<int8_t, float>, DType::i8},
    {"Cast", cast<int32_t, float>, DType::i32},
    {"QuantizeLinear", quantize<uint8_t>, DType::f32, DType::u8},
    {"QuantizeLinear", quantize<int8_t>, DType::f32, DType::i8},
    {"DequantizeLinear", dequantize<uint8_t>, DType::u8},
    {"DequantizeLinear", dequantize<int8_t>, DType::i8},
    {"DequantizeLinear", dequantize<int32_t>, DType::i32},
    {"Table", look_up, DType::u8, DType::u8},
    {"Activation", activation},
    {"Abs", unary<absolute>},
    {"Ceil", unary<round_up>},
    {"Cos", unary<cosine>},
    {"Elu", elu},
    {"Erf", unary<erf>},
    {"Exp", unary<exp>},
    {"Floor", unary<round_down>},
    {"Log", unary<logarithm>},
    {"Mish", unary<mish>},
    {"Neg", unary<negative>},
    {"Reciprocal", unary<reciprocal>},
    {"Round", unary<round_to_even>},
    {"Sin", unary<sine>},
    {"Softplus", unary<softplus>},
    {"Sqrt", unary<root>},
    {"Add", binary<sum>},
    {"Div", binary<quotient>},
    {"Max", binary<larger>},
    {"Min", binary<smaller>},
    {"Mul", binary<product>},
    {"PRelu", binary<prelu>},
    {"Pow", power},
    {"Sub", binary<difference>},
    {"Sum", binary<sum>},
};

Loop find_loop(std::string_view op, DType from, DType to) {
  for (const Row& row : kRows) {
    if (row.from == from && row.to == to && row.op == op) return row.loop;
  }
  return nullptr;
}

}  // namespace
}  // namespace backplane::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace backplane::cpu {

Loop vector_loop(const Machine& machine, std::string_view op, DType from, DType to) {
  return CPU_DISPATCH(machine, find_loop)(op, from, to);
}

void convert(const Machine& machine, const void* from, DType from_dtype, void* to, DType to_dtype,
             size_t count) {
  vector_loop(machine, "Cast", from_dtype, to_dtype)({{from}, {1}, to, count, {}});
}

}  // namespace backplane::cpu
#endif
