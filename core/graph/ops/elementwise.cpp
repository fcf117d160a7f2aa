// Ops that take each position alone, and their values on small tensors.
#include <algorithm>
#include <cmath>

#include "graph/ops/rows.hpp"

namespace bp::ops {

void same_shape(Inference& in) { in.output().shape = in.facts(0).shape; }

namespace {

/// What an op does to elements. Either may be null, and then such inputs are not evaluated.
struct Arithmetic {
  Dim (*ints)(const Dim&, const Dim&) = nullptr;
  double (*reals)(double, double) = nullptr;
};

void broadcast_all(Inference& in) {
  if (in.num_inputs() == 1) return same_shape(in);
  Dims shape = in.broadcast(in.shape(0), in.shape(1));
  for (size_t i = 2; i < in.num_inputs(); ++i) shape = in.broadcast(shape, in.shape(i));
  in.set(0, std::move(shape));
}

/// The output's shape, if it is small and every input is evaluated.
std::optional<Shape> evaluable(Inference& in) {
  for (size_t i = 0; i < in.num_inputs(); ++i) {
    // Elements are held as int64_t, which has the wrong order for the upper half of u64.
    if (!in.facts(i).evaluated() || in.facts(i).dtype == DType::u64) return std::nullopt;
  }
  return in.small_shape();
}

void store(Facts& output, Dims ints) {
  for (Dim& element : ints) element = wrapped(output.dtype, element);
  output.ints = std::move(ints);
}

void store(Facts& output, std::vector<double> reals) {
  if (output.dtype == DType::boolean) {
    output.ints.emplace();
    for (const double element : reals) output.ints->emplace_back(element != 0 ? 1 : 0);
  } else {
    for (double& element : reals) element = rounded(output.dtype, element);
    output.reals = std::move(reals);
  }
}

/// Combines the inputs from left to right. A lone input is combined with itself.
template <class T, class Combine>
void fold(Inference& in, const Shape& shape, std::optional<std::vector<T>> Facts::* elements,
          Combine combine) {
  if (combine == nullptr) return;
  std::vector<T> result;
  for (size_t i = 0; i < std::max<size_t>(in.num_inputs(), 2); ++i) {
    const Facts& input = in.facts(std::min(i, in.num_inputs() - 1));
    if (!(input.*elements)) return;
    const Shape positions = broadcast_positions(*input.shape, shape);
    result.resize(positions.size());
    for (size_t j = 0; j < positions.size(); ++j) {
      const T& next = (*(input.*elements))[positions[j]];
      result[j] = i == 0 ? next : combine(result[j], next);
    }
  }
  store(in.output(), std::move(result));
}

void compute(Inference& in, const Arithmetic& arithmetic) {
  broadcast_all(in);
  if (const std::optional<Shape> shape = evaluable(in)) {
    fold(in, *shape, &Facts::ints, arithmetic.ints);
    fold(in, *shape, &Facts::reals, arithmetic.reals);
  }
}

template <const Arithmetic& kArithmetic>
void computed(Inference& in) {
  compute(in, kArithmetic);
}

/// Constants wrap. With a symbol, a huge constant may make the result wrap, which no polynomial
/// does.
template <class Operation>
Dim wrapping(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) {
    return static_cast<int64_t>(
        Operation()(static_cast<uint64_t>(a.value()), static_cast<uint64_t>(b.value())));
  }
  const auto huge = [](const Dim& x) {
    return x.lowest() >= INT32_MAX || x.highest() <= -INT32_MAX;
  };
  return huge(a) || huge(b) ? Dim::unknown() : Operation()(a, b);
}

Dim negated(const Dim& a) { return wrapping<std::minus<>>(0, a); }

Dim truncated_quotient(const Dim& a, const Dim& b) {
  if (b == -1) return negated(a);
  if (b == 0 || (a.lowest() >= 0 && b.lowest() >= 0)) return floor_div(a, b);
  if (a.is_constant() && b.is_constant()) return a.value() / b.value();
  const std::optional<Dim> exact = exact_div(a, b);
  return exact ? *exact : Dim::unknown();
}

template <bool kFloored>
Dim remainder(const Dim& a, const Dim& b) {
  if (b == -1 || exact_div(a, b)) return 0;
  if (b == 0) return floor_div(a, b);
  if (a.is_constant() && b.is_constant()) {
    const int64_t rest = a.value() % b.value();
    return kFloored && (rest < 0) != (b.value() < 0) ? rest + b.value() : rest;
  }
  const bool positive = b.lowest() >= 0 && (kFloored || a.lowest() >= 0);
  return positive ? Dim::unknown(0, b.highest() - 1) : Dim::unknown();
}

Dim truth(bool always, bool never) {
  return always || never ? Dim(always ? 1 : 0) : Dim::unknown(0, 1);
}
Dim less(const Dim& a, const Dim& b) { return truth(always_less(a, b), always_at_most(b, a)); }
Dim at_most(const Dim& a, const Dim& b) { return truth(always_at_most(a, b), always_less(b, a)); }
Dim equal(const Dim& a, const Dim& b) { return truth(a == b, never_equal(a, b)); }
double real(bool holds) { return holds ? 1 : 0; }

constexpr Arithmetic kAdd{wrapping_sum, [](double a, double b) { return a + b; }};
constexpr Arithmetic kSub{wrapping<std::minus<>>, [](double a, double b) { return a - b; }};
constexpr Arithmetic kMul{wrapping_product, [](double a, double b) { return a * b; }};
constexpr Arithmetic kDiv{truncated_quotient, [](double a, double b) { return a / b; }};
constexpr Arithmetic kMod{remainder<true>};
constexpr Arithmetic kFmod{remainder<false>, [](double a, double b) { return std::fmod(a, b); }};
constexpr Arithmetic kPow{nullptr, [](double a, double b) { return std::pow(a, b); }};
constexpr Arithmetic kMin{minimum,
                          [](double a, double b) { return std::isnan(a) || a < b ? a : b; }};
constexpr Arithmetic kMax{maximum,
                          [](double a, double b) { return std::isnan(a) || a > b ? a : b; }};
constexpr Arithmetic kEqual{equal, [](double a, double b) { return real(a == b); }};
constexpr Arithmetic kLess{less, [](double a, double b) { return real(a < b); }};
constexpr Arithmetic kAtMost{at_most, [](double a, double b) { return real(a <= b); }};
constexpr Arithmetic kGreater{[](const Dim& a, const Dim& b) { return less(b, a); },
                              [](double a, double b) { return real(a > b); }};
constexpr Arithmetic kAtLeast{[](const Dim& a, const Dim& b) { return at_most(b, a); },
                              [](double a, double b) { return real(a >= b); }};
constexpr Arithmetic kXor{[](const Dim& a, const Dim& b) { return 1 - equal(a, b); }};
constexpr Arithmetic kNot{[](const Dim& a, const Dim&) { return 1 - a; }};
constexpr Arithmetic kNeg{[](const Dim& a, const Dim&) { return negated(a); },
                          [](double a, double) { return -a; }};
constexpr Arithmetic kAbs{[](const Dim& a, const Dim&) { return maximum(a, negated(a)); },
                          [](double a, double) { return std::abs(a); }};
constexpr Arithmetic kSqrt{nullptr, [](double a, double) { return std::sqrt(a); }};
constexpr Arithmetic kFloor{nullptr, [](double a, double) { return std::floor(a); }};
constexpr Arithmetic kCeil{nullptr, [](double a, double) { return std::ceil(a); }};
constexpr Arithmetic kRound{nullptr, [](double a, double) { return std::nearbyint(a); }};
constexpr Arithmetic kReciprocal{nullptr, [](double a, double) { return 1 / a; }};

void mod(Inference& in) { compute(in, in.flag("fmod") ? kFmod : kMod); }

void where(Inference& in) {
  broadcast_all(in);
  const std::optional<Shape> shape = evaluable(in);
  if (!shape) return;
  const Shape conditions = broadcast_positions(in.shape(0), *shape);
  const Shape chosen = broadcast_positions(in.shape(1), *shape);
  const Shape others = broadcast_positions(in.shape(2), *shape);
  Dims ints;
  std::vector<double> reals;
  for (size_t i = 0; i < conditions.size(); ++i) {
    const Dim& condition = (*in.facts(0).ints)[conditions[i]];
    const Facts& source = in.facts(condition == 0 ? 2 : 1);
    const int64_t position = condition == 0 ? others[i] : chosen[i];
    if (source.reals) {
      if (!condition.is_constant()) return;
      reals.push_back((*source.reals)[position]);
      continue;
    }
    const Dim& a = (*source.ints)[position];
    const Dim& b = (*in.facts(2).ints)[others[i]];
    ints.push_back(
        condition.is_constant() || a == b
            ? a
            : Dim::unknown(std::min(a.lowest(), b.lowest()), std::max(a.highest(), b.highest())));
  }
  if (in.facts(1).ints) in.output().ints = std::move(ints);
  if (in.facts(1).reals) in.output().reals = std::move(reals);
}

void clip(Inference& in) {
  in.expect_single(1);
  in.expect_single(2);
  same_shape(in);
  if (!in.facts(0).ints || in.facts(0).dtype == DType::u64 || !in.small_shape()) return;
  if ((in.has(1) && !in.facts(1).ints) || (in.has(2) && !in.facts(2).ints)) return;
  for (Dim& element : in.output().ints.emplace(*in.facts(0).ints)) {
    if (in.has(1)) element = maximum(element, in.scalar(1));
    if (in.has(2)) element = minimum(element, in.scalar(2));
  }
}

/// Beyond this, doubles do not hold every integer.
constexpr int64_t kExactInDouble = int64_t{1} << 53;

void convert_ints(const Dims& ints, Facts& output) {
  if (!contains(kFloats, output.dtype)) return store(output, ints);
  std::vector<double> reals;
  for (const Dim& element : ints) {
    const int64_t value = element.value();
    if (!element.is_constant() || value > kExactInDouble || value < -kExactInDouble) return;
    reals.push_back(static_cast<double>(value));
  }
  store(output, std::move(reals));
}

void convert_reals(const std::vector<double>& reals, Facts& output) {
  if (!contains(kIntegers, output.dtype)) return store(output, reals);
  Dims ints;
  for (const double element : reals) {
    // ONNX leaves a number that is out of range to the kernel.
    if (!(std::abs(element) <= kExactInDouble)) return;
    const Dim& whole = ints.emplace_back(static_cast<int64_t>(element));
    if (wrapped(output.dtype, whole) != whole) return;
  }
  output.ints = std::move(ints);
}

void convert(Inference& in, DType to) {
  in.output().dtype = to;
  same_shape(in);
  const Facts& input = in.facts(0);
  if (!input.evaluated() || input.dtype == DType::u64 || to == DType::u64 ||
      !contains(kFloats | kIntegers | bit(DType::boolean), to) || !in.small_shape()) {
    return;
  }
  if (input.ints) convert_ints(*input.ints, in.output());
  if (input.reals) convert_reals(*input.reals, in.output());
}

void cast(Inference& in) { convert(in, in.dtype_attribute("to")); }

void cast_like(Inference& in) { convert(in, in.facts(1).dtype); }

void bit_cast(Inference& in) {
  const DType from = in.facts(0).dtype;
  const DType to = in.output().dtype = in.dtype_attribute("to");
  in.require(from == DType::unknown || bits(from) == bits(to), "{} and {} differ in width", from,
             to);
  same_shape(in);
}

void prelu(Inference& in) {
  same_shape(in);
  const Dims& x = in.shape(0);
  const Dims both = in.broadcast(x, in.shape(1));
  const auto is_kept = [](const Dim& from, const Dim& to) { return !never_equal(from, to); };
  if (!std::ranges::equal(x, both, is_kept)) {
    fail_irregular(kWideSlope, "a slope of shape ", in.shape(1), " would widen the input ", x);
  }
}

void gated(Inference& in) {
  same_shape(in);
  in.expect(1, in.shape(0));
}

void dropout(Inference& in) {
  in.expect_single(1);
  in.expect_single(2);
  same_shape(in);
  in.output(1).shape = in.facts(0).shape;
}

constexpr const char* kFloatUnary = "X:T -> Y:T; T=float";
constexpr const char* kNumberBinary = "A:T B:T -> C:T; T=number";
constexpr const char* kComparison = "A:T B:T -> C:bool; T=number";
constexpr const char* kLogic = "A:bool B:bool -> C:bool";
constexpr uint32_t kEach = kElementwise;

constexpr Row kRows[] = {
    {"Acos Acosh Asin Asinh Atan Atanh Cos Cosh Erf Exp Expm1 HardSwish Log Log1p Mish Sigmoid Sin "
     "Sinh Softplus Softsign Tan Tanh",
     kFloatUnary, "", kEach, same_shape},
    {"Celu Elu Swish ThresholdedRelu", kFloatUnary, "alpha:float=1", kEach, same_shape},
    {"Gelu", kFloatUnary, "approximate:string=none|tanh", kEach, same_shape},
    {"HardSigmoid", kFloatUnary, "alpha:float=0.2 beta:float=0.5", kEach, same_shape},
    {"LeakyRelu", kFloatUnary, "alpha:float=0.01", kEach, same_shape},
    {"Selu", kFloatUnary, "alpha:float=1.67326319 gamma:float=1.05070102", kEach, same_shape},
    {"Ceil", kFloatUnary, "", kEach, computed<kCeil>},
    {"Floor", kFloatUnary, "", kEach, computed<kFloor>},
    {"Reciprocal", kFloatUnary, "", kEach, computed<kReciprocal>},
    {"Round", kFloatUnary, "", kEach, computed<kRound>},
    {"Sqrt", kFloatUnary, "", kEach, computed<kSqrt>},
    {"Abs", "X:T -> Y:T; T=number", "", kEach, computed<kAbs>},
    {"Neg", "X:T -> Y:T; T=float|signed", "", kEach, computed<kNeg>},
    {"Relu", "X:T -> Y:T; T=float|signed", "", kEach, same_shape},
    {"Sign", "X:T -> Y:T; T=number", "", kEach, same_shape},
    {"Shrink", "X:T -> Y:T; T=number", "bias:float=0 lambd:float=0.5", kEach, same_shape},
    {"IsNaN", "X:T -> Y:bool; T=float|float8", "", kEach, same_shape},
    {"IsInf", "X:T -> Y:bool; T=float|float8", "detect_negative:flag=1 detect_positive:flag=1",
     kEach, same_shape},
    {"Clip", "input:T min:T? max:T? -> output:T; T=number", "", kEach, clip},
    {"PRelu", "X:T slope:T -> Y:T; T=float|wide", "", kEach, prelu},
    {"GeGLU", "A:T B:T -> Y:T; T=float", "approximate:string=none|tanh", 0, gated},
    {"SwiGLU", "A:T B:T -> Y:T; T=float", "alpha:float=1", 0, gated},

    {"Add", kNumberBinary, "", kEach, computed<kAdd>},
    {"Sub", kNumberBinary, "", kEach, computed<kSub>},
    {"Mul", kNumberBinary, "", kEach, computed<kMul>},
    {"Div", kNumberBinary, "", kEach, computed<kDiv>},
    {"Mod", kNumberBinary, "fmod:flag=0", kEach, mod},
    {"Pow", "X:T Y:U -> Z:T; T=float|index U=number", "", kEach, computed<kPow>},
    {"Min", "data:T* -> min:T; T=number", "", kEach, computed<kMin>},
    {"Max", "data:T* -> max:T; T=number", "", kEach, computed<kMax>},
    {"Mean Sum", "data:T* -> result:T; T=float", "", kEach, broadcast_all},

    {"Equal", "A:T B:T -> C:bool; T=plain", "", kEach, computed<kEqual>},
    {"Less", kComparison, "", kEach, computed<kLess>},
    {"LessOrEqual", kComparison, "", kEach, computed<kAtMost>},
    {"Greater", kComparison, "", kEach, computed<kGreater>},
    {"GreaterOrEqual", kComparison, "", kEach, computed<kAtLeast>},
    {"And", kLogic, "", kEach, computed<kMin>},
    {"Or", kLogic, "", kEach, computed<kMax>},
    {"Xor", kLogic, "", kEach, computed<kXor>},
    {"Not", "X:bool -> Y:bool", "", kEach, computed<kNot>},
    {"Where", "condition:bool X:T Y:T -> output:T; T=plain", "", kEach, where},
    {"BitwiseAnd BitwiseOr BitwiseXor", "A:T B:T -> C:T; T=int", "", kEach, broadcast_all},
    {"BitwiseNot", "X:T -> Y:T; T=int", "", kEach, same_shape},
    {"BitShift", "X:T Y:T -> Z:T; T=int", "direction:string!LEFT|RIGHT", kEach, broadcast_all},

    {"Cast", "input:T -> output:U; T=any U=any",
     "round_mode:string=up|down|nearest saturate:flag=1 to:int!", kEach, cast},
    {"CastLike", "input:T target_type:U~ -> output:U; T=any U=any",
     "round_mode:string=up|down|nearest saturate:flag=1", 0, cast_like},
    {"BitCast", "input:T -> output:U; T=any U=any", "to:int!", kEach, bit_cast},
    {"Dropout",
     "data:T ratio:U? training_mode:bool? -> output:T mask:bool?; T=float|float8 U=float|float8",
     "seed:int", kRandom, dropout},
};

}  // namespace

Dim wrapping_sum(const Dim& a, const Dim& b) { return wrapping<std::plus<>>(a, b); }

Dim wrapping_product(const Dim& a, const Dim& b) { return wrapping<std::multiplies<>>(a, b); }

std::span<const Row> elementwise_rows() { return kRows; }

}  // namespace bp::ops
