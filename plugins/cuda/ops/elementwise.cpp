// Ops that broadcast their inputs and take each position alone.
#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// Queues output 0 = op(inputs). The arithmetic is in f64 if an operand is, in f32 if one is real,
/// and otherwise in i64.
void map(bp::Call& call, MapOp op, std::initializer_list<bp::Value> inputs, float alpha = 0,
         float beta = 0) {
  Stream& stream = stream_of(call);
  const bp::Value y = call.output(0);
  const Shape shape = shape_of(y);
  MapParams params{{}, {}, sink(y), op, alpha, beta, stream.fault_word()};
  std::vector<Shape> strides;
  bool real = kReals.contains(y.dtype());
  bool wide = y.dtype() == bp::DType::f64;
  for (const bp::Value input : inputs) {
    wide = wide || input.dtype() == bp::DType::f64;
    real = real || kReals.contains(input.dtype());
    params.in[strides.size()] = source(input);
    strides.push_back(broadcast_strides(shape_of(input), shape.size()));
  }
  params.walk = make_walk(shape, strides);
  // A whole number to a real power has more digits than f32.
  if (wide || (real && op == MapOp::pow && !kReals.contains(y.dtype()))) {
    stream.for_each<Kernel::map_doubles>(params, params.walk.count);
  } else if (real) {
    stream.for_each<Kernel::map_floats>(params, params.walk.count);
  } else {
    stream.for_each<Kernel::map_integers>(params, params.walk.count);
  }
}

constexpr bp::DTypes kIntegers = kIndices | kBytes;
constexpr bp::DTypes kAnyReal = kReals | kDouble;
constexpr bp::DTypes kAnyNumber = kAnyReal | kIntegers;

struct Row {
  const char* name;
  MapOp op;
  bp::DTypes dtypes;
};

constexpr Row kUnary[] = {
    {"Abs", MapOp::abs, kAnyNumber},
    {"Acos", MapOp::acos, kReals},
    {"Acosh", MapOp::acosh, kReals},
    {"Asin", MapOp::asin, kReals},
    {"Asinh", MapOp::asinh, kReals},
    {"Atan", MapOp::atan, kReals},
    {"Atanh", MapOp::atanh, kReals},
    {"BitwiseNot", MapOp::bit_not, kIntegers},
    {"Ceil", MapOp::ceil, kAnyReal},
    {"Celu", MapOp::celu, kReals},
    {"Cos", MapOp::cos, kAnyReal},
    {"Cosh", MapOp::cosh, kReals},
    {"Elu", MapOp::elu, kReals},
    {"Erf", MapOp::erf, kReals},
    {"Exp", MapOp::exp, kAnyReal},
    {"Expm1", MapOp::expm1, kReals},
    {"Floor", MapOp::floor, kAnyReal},
    {"HardSigmoid", MapOp::hard_sigmoid, kReals},
    {"HardSwish", MapOp::hard_swish, kReals},
    {"IsNaN", MapOp::is_nan, kReals},
    {"LeakyRelu", MapOp::leaky_relu, kReals},
    {"Log", MapOp::log, kAnyReal},
    {"Log1p", MapOp::log1p, kReals},
    {"Mish", MapOp::mish, kReals},
    {"Neg", MapOp::neg, kAnyNumber},
    {"Not", MapOp::logical_not, kBool},
    {"Reciprocal", MapOp::reciprocal, kAnyReal},
    {"Relu", MapOp::relu, kAnyNumber},
    {"Round", MapOp::round, kAnyReal},
    {"Sigmoid", MapOp::sigmoid, kReals},
    {"Sign", MapOp::sign, kAnyNumber},
    {"Sin", MapOp::sin, kAnyReal},
    {"Sinh", MapOp::sinh, kReals},
    {"Softplus", MapOp::softplus, kReals},
    {"Sqrt", MapOp::sqrt, kAnyReal},
    {"Swish", MapOp::swish, kReals},
    {"Tan", MapOp::tan, kReals},
    {"Tanh", MapOp::tanh, kReals},
    {"ThresholdedRelu", MapOp::thresholded_relu, kReals},
};

constexpr Row kBinary[] = {
    {"Add", MapOp::add, kAnyNumber},
    {"And", MapOp::logical_and, kBool},
    {"BitwiseAnd", MapOp::bit_and, kIntegers},
    {"BitwiseOr", MapOp::bit_or, kIntegers},
    {"BitwiseXor", MapOp::bit_xor, kIntegers},
    {"Div", MapOp::div, kAnyNumber},
    {"Equal", MapOp::equal, kMovable},
    {"Greater", MapOp::greater, kAnyNumber},
    {"GreaterOrEqual", MapOp::greater_equal, kAnyNumber},
    {"Less", MapOp::less, kAnyNumber},
    {"LessOrEqual", MapOp::less_equal, kAnyNumber},
    {"Mul", MapOp::mul, kAnyNumber},
    {"Or", MapOp::logical_or, kBool},
    {"PRelu", MapOp::prelu, kReals},
    {"Sub", MapOp::sub, kAnyNumber},
    {"Xor", MapOp::logical_xor, kBool},
};

constexpr Row kVariadic[] = {
    {"Max", MapOp::max, kAnyNumber}, {"Min", MapOp::min, kAnyNumber}, {"Sum", MapOp::add, kReals}};

void unary(bp::Call& call, MapOp op) {
  map(call, op, {call.input(0)}, call.get_float("alpha"), call.get_float("beta"));
}

void binary(bp::Call& call, MapOp op) { map(call, op, {call.input(0), call.input(1)}); }

void variadic(bp::Call& call, MapOp op) {
  if (call.num_inputs() == 1) return unary(call, MapOp::copy);
  binary(call, op);
  for (size_t i = 2; i < call.num_inputs(); ++i) map(call, op, {call.output(0), call.input(i)});
}

void clip(bp::Call& call) {
  const bp::Value low = call.input(1);
  const bp::Value high = call.input(2);
  if (low && high) return map(call, MapOp::clip, {call.input(0), low, high});
  if (low) return map(call, MapOp::max, {call.input(0), low});
  if (high) return map(call, MapOp::min, {call.input(0), high});
  unary(call, MapOp::copy);
}

void is_inf(bp::Call& call) {
  map(call, MapOp::is_inf, {call.input(0)}, static_cast<float>(call.get_int("detect_positive")),
      static_cast<float>(call.get_int("detect_negative")));
}

void gelu(bp::Call& call) {
  unary(call, call.get_string("approximate") == "tanh" ? MapOp::gelu_tanh : MapOp::gelu);
}

void mod(bp::Call& call) { binary(call, call.get_int("fmod") != 0 ? MapOp::fmod : MapOp::mod); }

void bit_shift(bp::Call& call) {
  binary(call, call.get_string("direction") == "LEFT" ? MapOp::shift_left : MapOp::shift_right);
}

void shrink(bp::Call& call) {
  map(call, MapOp::shrink, {call.input(0)}, call.get_float("lambd"), call.get_float("bias"));
}

void where(bp::Call& call) {
  map(call, MapOp::where, {call.input(0), call.input(1), call.input(2)});
}

}  // namespace

void declare_elementwise(bp::Plugin& plugin) {
  const auto declare = [&](const char* name, bp::DTypes dtypes, bp::Function run) -> bp::Op& {
    return plugin.op(name, dtypes, std::move(run)).check(check_ranks);
  };
  const auto with = [](void (*run)(bp::Call&, MapOp), MapOp op) {
    return [run, op](bp::Call& call) { run(call, op); };
  };
  for (const Row& row : kUnary) declare(row.name, row.dtypes, with(unary, row.op)).overwrites(0);
  for (const Row& row : kBinary) {
    declare(row.name, row.dtypes, with(binary, row.op)).overwrites(0).overwrites(1);
  }
  for (const Row& row : kVariadic) declare(row.name, row.dtypes, with(variadic, row.op));
  declare("BitShift", kIntegers, bit_shift);
  declare("Cast", kMovable, with(unary, MapOp::copy)).types(kMovable);
  declare("Clip", kAnyNumber, clip).overwrites(0);
  declare("Gelu", kReals, gelu).overwrites(0);
  declare("IsInf", kReals, is_inf);
  declare("Mod", kReals | kIntegers, mod);
  declare("Pow", kNumbers | kDouble, with(binary, MapOp::pow))
      .types(kNumbers | kDouble)
      .overwrites(0);
  declare("Shrink", kReals, shrink).overwrites(0);
  declare("Where", kMovable, where);
}

}  // namespace bp_cuda
