// Elementwise ops with one input.
#include "reference/ops/unary.hpp"

#include <cmath>
#include <numbers>

#include "reference/elements.hpp"
#include "reference/kernels.hpp"

namespace reference {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double gelu(double x, bool with_tanh) {
  using std::numbers::sqrt2;
  if (!with_tanh) return x / 2 * std::erfc(-x / sqrt2);
  constexpr double kCubic = 0.044715;
  return x * sigmoid(2 * sqrt2 * std::numbers::inv_sqrtpi * (x + kCubic * x * x * x));
}

namespace {

using P = Unary::Parameters;

double unit_clamp(double x) { return smaller(larger(x, 0), 1); }
double softplus(double x) { return larger(x, 0) + std::log1p(std::exp(-std::fabs(x))); }
double truth(bool condition) { return condition ? 1 : 0; }
double sign(double x) { return std::isnan(x) ? x : truth(x > 0) - truth(x < 0); }
int64_t negate(int64_t x) { return times(x, int64_t{-1}); }

double shrink(double x, P p) {
  if (x < -p.a) return x + p.b;
  return x > p.a ? x - p.b : 0;
}

constexpr Unary kUnary[] = {
    {"Abs",
     [](double x, P) { return std::fabs(x); },
     {},
     [](int64_t x, bool is_signed) { return is_signed && x < 0 ? negate(x) : x; }},
    {"Acos", [](double x, P) { return std::acos(x); }},
    {"Acosh", [](double x, P) { return std::acosh(x); }},
    {"Asin", [](double x, P) { return std::asin(x); }},
    {"Asinh", [](double x, P) { return std::asinh(x); }},
    {"Atan", [](double x, P) { return std::atan(x); }},
    {"Atanh", [](double x, P) { return std::atanh(x); }},
    {"BitwiseNot", nullptr, {}, [](int64_t x, bool) { return ~x; }},
    {"Ceil", [](double x, P) { return std::ceil(x); }},
    {"Celu", [](double x, P p) { return x > 0 ? x : p.a * std::expm1(x / p.a); }, {"alpha"}},
    {"Cos", [](double x, P) { return std::cos(x); }},
    {"Cosh", [](double x, P) { return std::cosh(x); }},
    {"Elu", [](double x, P p) { return x < 0 ? p.a * std::expm1(x) : x; }, {"alpha"}},
    {"Erf", [](double x, P) { return std::erf(x); }},
    {"Exp", [](double x, P) { return std::exp(x); }},
    {"Expm1", [](double x, P) { return std::expm1(x); }},
    {"Floor", [](double x, P) { return std::floor(x); }},
    {"Gelu", [](double x, P p) { return gelu(x, p.a != 0); }, {"approximate"}},
    {"HardSigmoid", [](double x, P p) { return unit_clamp(p.a * x + p.b); }, {"alpha", "beta"}},
    {"HardSwish", [](double x, P) { return x * unit_clamp(x / 6 + 0.5); }},
    {"IsInf",
     [](double x, P p) { return truth(std::isinf(x) && (x < 0 ? p.a : p.b) != 0); },
     {"detect_negative", "detect_positive"}},
    {"IsNaN", [](double x, P) { return truth(std::isnan(x)); }},
    {"LeakyRelu", [](double x, P p) { return x < 0 ? p.a * x : x; }, {"alpha"}},
    {"Log", [](double x, P) { return std::log(x); }},
    {"Log1p", [](double x, P) { return std::log1p(x); }},
    {"Mish", [](double x, P) { return x * std::tanh(softplus(x)); }},
    {"Neg", [](double x, P) { return -x; }, {}, [](int64_t x, bool) { return negate(x); }},
    {"Not", [](double x, P) { return truth(x == 0); }},
    {"Reciprocal", [](double x, P) { return 1 / x; }},
    {"Relu",
     [](double x, P) { return x < 0 ? 0 : x; },
     {},
     [](int64_t x, bool) { return x < 0 ? 0 : x; }},
    {"Round", [](double x, P) { return std::nearbyint(x); }},
    {"Selu",
     [](double x, P p) { return p.b * (x > 0 ? x : p.a * std::expm1(x)); },
     {"alpha", "gamma"}},
    {"Shrink", shrink, {"lambd", "bias"}},
    {"Sigmoid", [](double x, P) { return sigmoid(x); }},
    {"Sign", [](double x, P) { return sign(x); }},
    {"Sin", [](double x, P) { return std::sin(x); }},
    {"Sinh", [](double x, P) { return std::sinh(x); }},
    {"Softplus", [](double x, P) { return softplus(x); }},
    {"Softsign", [](double x, P) { return x / (1 + std::fabs(x)); }},
    {"Sqrt", [](double x, P) { return std::sqrt(x); }},
    {"Swish", [](double x, P p) { return x * sigmoid(p.a * x); }, {"alpha"}},
    {"Tan", [](double x, P) { return std::tan(x); }},
    {"Tanh", [](double x, P) { return std::tanh(x); }},
    {"ThresholdedRelu", [](double x, P p) { return x > p.a ? x : 0; }, {"alpha"}},
};

/// An attribute as a number. Gelu's `approximate` is the only string.
double parameter(const Task& task, const char* name) {
  if (name == nullptr) return 0;
  if (task.get_string(name) == "tanh") return 1;
  return task.get_float(name, static_cast<float>(task.get_int(name)));
}

template <class T, class Function>
void map_elements(const Task& task, const Function& function) {
  task.for_ranges(count(task.output(0)), 1, [&](Index begin, Index end) {
    std::vector<T> values(end - begin);
    load(task.input(0), begin, end - begin, values.data());
    for (T& value : values) value = function(value);
    store(task.output(0), begin, end - begin, values.data());
  });
}

void apply(const Unary& row, const Task& task) {
  const DType dtype = task.input(0).dtype();
  if (row.integer != nullptr && is_integer(dtype)) {
    return map_elements<int64_t>(task, [&](int64_t x) { return row.integer(x, is_signed(dtype)); });
  }
  const P parameters{parameter(task, row.attributes[0]), parameter(task, row.attributes[1])};
  map_elements<double>(task, [&](double x) { return row.real(x, parameters); });
}

}  // namespace

const Unary* find_unary(std::string_view op) {
  for (const Unary& row : kUnary) {
    if (row.op == op) return &row;
  }
  return nullptr;
}

void add_unary(Kernels& kernels) {
  for (const Unary& row : kUnary) {
    kernels.add({row.op, [&row](const Task& task) { apply(row, task); }});
  }
}

}  // namespace reference
