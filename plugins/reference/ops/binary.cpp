// Elementwise ops that broadcast two or more inputs.
#include <cmath>

#include "reference/kernels.hpp"
#include "reference/ops/unary.hpp"
#include "reference/view.hpp"

namespace reference {
namespace {

using I = int64_t;
using U = uint64_t;

/// What an op's function may need beside its operands.
struct Form {
  DType dtype;   ///< Of input 0.
  DType second;  ///< Of input 1.
  bool variant;  ///< fmod=1, direction=LEFT or approximate=tanh.
  double alpha;
};
using F = const Form&;

struct Binary {
  const char* op;
  double (*real)(double, double, F);
  I (*integer)(I, I, F) = nullptr;
};

/// Division by zero gives 0, and the lowest value over -1 wraps.
I divide(I a, I b, F form) {
  if (b == 0) return 0;
  if (!is_signed(form.dtype)) return static_cast<I>(static_cast<U>(a) / static_cast<U>(b));
  return b == -1 ? times(a, b) : a / b;
}

I integer_mod(I a, I b, F form) {
  if (b == 0) return 0;
  if (!is_signed(form.dtype)) return static_cast<I>(static_cast<U>(a) % static_cast<U>(b));
  const I rest = b == -1 ? 0 : a % b;
  return !form.variant && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

double real_mod(double a, double b, F form) {
  const double rest = std::fmod(a, b);
  if (form.variant) return rest;
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

I integer_power(I base, I exponent, F form) {
  if (exponent < 0 && is_signed(form.second) && base != 1 && base != -1) return 0;
  I result = 1;
  for (auto rest = static_cast<U>(exponent); rest != 0; rest /= 2, base = times(base, base)) {
    if (rest % 2 == 1) result = times(result, base);
  }
  return result;
}

I shift(I a, I b, F form) {
  const bool negative = a < 0 && is_signed(form.dtype);
  if (static_cast<U>(b) >= bits(form.dtype)) return negative && !form.variant ? -1 : 0;
  if (form.variant) return static_cast<I>(static_cast<U>(a) << b);
  return negative ? a >> b : static_cast<I>(static_cast<U>(a) >> b);
}

constexpr Binary kAdd{"Add", [](double a, double b, F) { return a + b; },
                      [](I a, I b, F) { return plus(a, b); }};
constexpr Binary kMax{"Max", [](double a, double b, F) { return larger(a, b); },
                      [](I a, I b, F f) { return precedes(f.dtype, a, b) ? b : a; }};
constexpr Binary kMin{"Min", [](double a, double b, F) { return smaller(a, b); },
                      [](I a, I b, F f) { return precedes(f.dtype, b, a) ? b : a; }};

constexpr Binary kBinary[] = {
    kAdd,
    kMax,
    kMin,
    {"Sum", kAdd.real, kAdd.integer},
    {"Mean", kAdd.real},
    {"Sub", [](double a, double b, F) { return a - b; },
     [](I a, I b, F) { return plus(a, times(b, I{-1})); }},
    {"Mul", [](double a, double b, F) { return a * b; }, [](I a, I b, F) { return times(a, b); }},
    {"Div", [](double a, double b, F) { return a / b; }, divide},
    {"Mod", real_mod, integer_mod},
    {"Pow", [](double a, double b, F) { return b == 2 ? a * a : std::pow(a, b); }, integer_power},
    {"PRelu", [](double a, double b, F) { return a < 0 ? a * b : a; },
     [](I a, I b, F f) { return precedes(f.dtype, a, 0) ? times(a, b) : a; }},
    {"GeGLU", [](double a, double b, F f) { return gelu(a, f.variant) * b; }},
    {"SwiGLU", [](double a, double b, F f) { return a * sigmoid(f.alpha * a) * b; }},
    {"Equal", [](double a, double b, F) -> double { return a == b; },
     [](I a, I b, F) -> I { return a == b; }},
    {"Less", [](double a, double b, F) -> double { return a < b; },
     [](I a, I b, F f) -> I { return precedes(f.dtype, a, b); }},
    {"LessOrEqual", [](double a, double b, F) -> double { return a <= b; },
     [](I a, I b, F f) -> I { return !precedes(f.dtype, b, a); }},
    {"Greater", [](double a, double b, F) -> double { return a > b; },
     [](I a, I b, F f) -> I { return precedes(f.dtype, b, a); }},
    {"GreaterOrEqual", [](double a, double b, F) -> double { return a >= b; },
     [](I a, I b, F f) -> I { return !precedes(f.dtype, a, b); }},
    {"And", nullptr, [](I a, I b, F) { return a & b; }},
    {"Or", nullptr, [](I a, I b, F) { return a | b; }},
    {"Xor", nullptr, [](I a, I b, F) { return a ^ b; }},
    {"BitwiseAnd", nullptr, [](I a, I b, F) { return a & b; }},
    {"BitwiseOr", nullptr, [](I a, I b, F) { return a | b; }},
    {"BitwiseXor", nullptr, [](I a, I b, F) { return a ^ b; }},
    {"BitShift", nullptr, shift},
};

/// Each input's view, broadcast to the output.
std::vector<View> operand_views(const Task& task) {
  const Shape shape = shape_of(task.output(0));
  std::vector<View> views;
  for (size_t i = 0; i < task.num_inputs(); ++i) {
    const Value input = task.input(i);
    views.push_back(View(input ? shape_of(input) : Shape()).broadcast(shape).merged());
  }
  return views;
}

/// Combines the inputs from left to right: `first` takes in input 1, and `later` the others.
template <class T>
void fold(const Task& task, T (*first)(T, T, F), T (*later)(T, T, F)) {
  const Form form{task.input(0).dtype(), task.input(task.input(1) ? 1 : 0).dtype(),
                  task.flag("fmod") || task.get_string("direction") == "LEFT" ||
                      task.get_string("approximate") == "tanh",
                  task.get_float("alpha")};
  const std::vector<View> views = operand_views(task);
  task.for_ranges(count(task.output(0)), 1, [&](Index begin, Index end) {
    const Index size = end - begin;
    std::vector<T> result(size);
    std::vector<T> operand(size);
    load(task.input(0), views[0], begin, size, result.data());
    for (size_t i = 1; i < views.size(); ++i) {
      if (!task.input(i)) continue;
      load(task.input(i), views[i], begin, size, operand.data());
      const auto combine = i == 1 ? first : later;
      for (Index j = 0; j < size; ++j) result[j] = combine(result[j], operand[j], form);
    }
    if (task.op() == "Mean") {
      for (T& sum : result) sum /= static_cast<T>(views.size());
    }
    store(task.output(0), begin, size, result.data());
  });
}

void apply(const Task& task, const Binary& first, const Binary& later) {
  const bool integers =
      is_integer(task.input(0).dtype()) && (!task.input(1) || is_integer(task.input(1).dtype()));
  if (integers && first.integer != nullptr) return fold(task, first.integer, later.integer);
  fold(task, first.real, later.real);
}

void where(const Task& task) {
  const std::vector<View> views = operand_views(task);
  const Value y = task.output(0);
  task.for_ranges(count(y), 1, [&](Index begin, Index end) {
    Ints condition(end - begin);
    load(task.input(0), views[0], begin, end - begin, condition.data());
    for (Index i = begin; i < end; ++i) {
      const size_t chosen = condition[i - begin] != 0 ? 1 : 2;
      move_elements(y, i, task.input(chosen), views[chosen].at(i), 1);
    }
  });
}

}  // namespace

void add_binary(Kernels& kernels) {
  for (const Binary& row : kBinary) {
    kernels.add({row.op, [&row](const Task& task) { apply(task, row, row); }});
  }
  kernels.add("Clip", [](const Task& task) { apply(task, kMax, kMin); });
  kernels.add("Where", where);
}

}  // namespace reference
