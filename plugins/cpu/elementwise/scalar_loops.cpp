#include <cmath>
#include <limits>

#include "elementwise/loops.hpp"

namespace backplane::cpu {
namespace {

/// A bool in memory. Any byte but 0 is true.
enum class Flag : uint8_t {};

template <class T>
auto read(const void* data, size_t i) {
  const T element = static_cast<const T*>(data)[i];
  if constexpr (std::is_same_v<T, Flag>) {
    return element != Flag{};
  } else {
    return element;
  }
}

/// `Function` takes two elements, and gives one of the result.
template <class T, class Function>
void binary(const LoopArgs& args) {
  const auto [a, b, unused] = args.inputs;
  const size_t count = args.count;
  auto* y = static_cast<decltype(Function()(read<T>(a, 0), read<T>(b, 0)))*>(args.output);
  if (args.steps[1] == 0) {
    const auto second = read<T>(b, 0);
    if (args.steps[0] == 0) return void(std::fill_n(y, count, Function()(read<T>(a, 0), second)));
    for (size_t i = 0; i < count; ++i) y[i] = Function()(read<T>(a, i), second);
  } else if (args.steps[0] == 0) {
    const auto first = read<T>(a, 0);
    for (size_t i = 0; i < count; ++i) y[i] = Function()(first, read<T>(b, i));
  } else {
    for (size_t i = 0; i < count; ++i) y[i] = Function()(read<T>(a, i), read<T>(b, i));
  }
}

template <class T, class Function>
void unary(const LoopArgs& args) {
  const void* x = args.inputs[0];
  auto* y = static_cast<decltype(Function()(read<T>(x, 0)))*>(args.output);
  for (size_t i = 0, count = args.count; i < count; ++i) y[i] = Function()(read<T>(x, i));
}

/// Integer arithmetic wraps.
template <class Operator>
struct Wrapping {
  template <class T>
  T operator()(T a, T b) const {
    return static_cast<T>(Operator()(static_cast<uint64_t>(a), static_cast<uint64_t>(b)));
  }
};

constexpr auto kNegate = []<class T>(T x) { return Wrapping<std::minus<>>()(T{0}, x); };
constexpr auto kAbs = [](auto x) { return x < 0 ? kNegate(x) : x; };
constexpr auto kDivide = []<class T>(T a, T b) -> T {
  if (b == 0) return 0;
  return b == -1 ? kNegate(a) : a / b;
};
constexpr auto kRemainder = []<class T>(T a, T b) -> T { return b == 0 || b == -1 ? 0 : a % b; };
/// The result has the divisor's sign.
constexpr auto kModulo = []<class T>(T a, T b) -> T {
  const T rest = kRemainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
};
constexpr auto kSign = []<class T>(T x) -> T { return x > 0 ? 1 : x < 0 ? -1 : x; };
constexpr auto kMax = [](auto a, auto b) { return a < b ? b : a; };
constexpr auto kMin = [](auto a, auto b) { return b < a ? b : a; };
constexpr auto kAnd = [](bool a, bool b) -> bool { return (int{a} & int{b}) != 0; };
constexpr auto kOr = [](bool a, bool b) -> bool { return (int{a} | int{b}) != 0; };
constexpr auto kRoot = [](double x) { return std::sqrt(x); };
constexpr auto kExp = [](double x) { return std::exp(x); };
constexpr auto kIsNaN = [](auto x) { return std::isnan(x); };

/// A float is first saturated to i64, with NaN as 0. Integers wrap.
template <class To>
struct Cast {
  template <class From>
  To operator()(From x) const {
    if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                  !std::is_same_v<To, bool>) {
      using Limits = std::numeric_limits<int64_t>;
      if (std::fabs(x) < 0x1p63F) return static_cast<To>(static_cast<int64_t>(x));
      if (std::isnan(x)) return 0;
      return static_cast<To>(x < 0 ? Limits::min() : Limits::max());
    } else {
      return static_cast<To>(x);
    }
  }
};

template <class T>
void where(const LoopArgs& args) {
  const auto [condition, a, b] = args.inputs;
  const auto [condition_step, a_step, b_step] = args.steps;
  auto* y = static_cast<T*>(args.output);
  for (size_t i = 0, count = args.count; i < count; ++i) {
    const T chosen = read<T>(a, i * a_step);
    const T other = read<T>(b, i * b_step);
    y[i] = read<Flag>(condition, i * condition_step) ? chosen : other;
  }
}

template <class T>
Loop cast_to(DType to) {
  switch (to) {
    case DType::f32: return unary<T, Cast<float>>;
    case DType::f64: return unary<T, Cast<double>>;
    case DType::i64: return unary<T, Cast<int64_t>>;
    case DType::i32: return unary<T, Cast<int32_t>>;
    case DType::i8:
    case DType::u8: return unary<T, Cast<uint8_t>>;
    case DType::boolean: return unary<T, Cast<bool>>;
    default: return nullptr;
  }
}

template <class T>
Loop number_loop(std::string_view op, DType to) {
  if (op == "Cast") return cast_to<T>(to);
  if (op == "Equal") return binary<T, std::equal_to<>>;
  if (op == "Less") return binary<T, std::less<>>;
  if (op == "LessOrEqual") return binary<T, std::less_equal<>>;
  if (op == "Greater") return binary<T, std::greater<>>;
  if (op == "GreaterOrEqual") return binary<T, std::greater_equal<>>;
  if (op == "Sign") return unary<T, decltype(kSign)>;
  if constexpr (std::is_integral_v<T>) {
    if (op == "Mod") return binary<T, decltype(kModulo)>;
    if (op == "Remainder") return binary<T, decltype(kRemainder)>;
    if (op == "Add") return binary<T, Wrapping<std::plus<>>>;
    if (op == "Sub") return binary<T, Wrapping<std::minus<>>>;
    if (op == "Mul") return binary<T, Wrapping<std::multiplies<>>>;
    if (op == "Div") return binary<T, decltype(kDivide)>;
    if (op == "Max") return binary<T, decltype(kMax)>;
    if (op == "Min") return binary<T, decltype(kMin)>;
    if (op == "Neg") return unary<T, decltype(kNegate)>;
    if (op == "Abs") return unary<T, decltype(kAbs)>;
    if (op == "BitwiseAnd") return binary<T, std::bit_and<T>>;
    if (op == "BitwiseOr") return binary<T, std::bit_or<T>>;
    if (op == "BitwiseXor") return binary<T, std::bit_xor<T>>;
  } else if constexpr (std::is_same_v<T, double>) {
    if (op == "Add") return binary<T, std::plus<>>;
    if (op == "Sub") return binary<T, std::minus<>>;
    if (op == "Mul") return binary<T, std::multiplies<>>;
    if (op == "Div") return binary<T, std::divides<>>;
    if (op == "Sqrt") return unary<T, decltype(kRoot)>;
    if (op == "Exp") return unary<T, decltype(kExp)>;
  }
  return op == "IsNaN" ? unary<T, decltype(kIsNaN)> : nullptr;
}

Loop bool_loop(std::string_view op, DType to) {
  if (op == "And") return binary<Flag, decltype(kAnd)>;
  if (op == "Or") return binary<Flag, decltype(kOr)>;
  if (op == "Xor") return binary<Flag, std::not_equal_to<>>;
  if (op == "Equal") return binary<Flag, std::equal_to<>>;
  if (op == "Cast") return cast_to<Flag>(to);
  return op == "Not" ? unary<Flag, std::logical_not<>> : nullptr;
}

Loop where_loop(size_t bits) {
  switch (bits) {
    case 8: return where<uint8_t>;
    case 16: return where<uint16_t>;
    case 32: return where<uint32_t>;
    default: return where<uint64_t>;
  }
}

}  // namespace

Loop scalar_loop(std::string_view op, DType from, DType to) {
  if (op == "Where") return where_loop(bp::bits(to));
  switch (from) {
    case DType::f32: return number_loop<float>(op, to);
    case DType::f64: return number_loop<double>(op, to);
    case DType::i32: return number_loop<int32_t>(op, to);
    case DType::i64: return number_loop<int64_t>(op, to);
    case DType::u8: return op == "Cast" ? cast_to<uint8_t>(to) : nullptr;
    case DType::i8: return op == "Cast" ? cast_to<int8_t>(to) : nullptr;
    case DType::boolean: return bool_loop(op, to);
    default: return nullptr;
  }
}

}  // namespace backplane::cpu
