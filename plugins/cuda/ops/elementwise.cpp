// Ops that broadcast their inputs and take each position alone.
#include "ops/families.hpp"
#include "ops/layout.hpp"

namespace bp_cuda {
namespace {

/// Queues output 0 = op(inputs). The arithmetic is in f32 if any operand is real, else in i64.
void map(bp::Call& call, MapOp op, std::initializer_list<bp::Value> inputs, float alpha = 0,
         float beta = 0) {
  Stream& stream = stream_of(call);
  const bp::Value y = call.output(0);
  const Shape shape = shape_of(y);
  MapParams params{{}, {}, sink(y), op, alpha, beta, stream.fault_word()};
  std::vector<Shape> strides;
  bool real = kReals.contains(y.dtype());
  for (const bp::Value input : inputs) {
    real = real || kReals.contains(input.dtype());
    params.in[strides.size()] = source(input);
    strides.push_back(broadcast_strides(shape_of(input), shape.size()));
  }
  params.walk = make_walk(shape, strides);
  if (real) {
    stream.for_each<Kernel::map_floats>(params, params.walk.count);
  } else {
    stream.for_each<Kernel::map_integers>(params, params.walk.count);
  }
}

struct Row {
  const char* name;
  MapOp op;
  bp::DTypes dtypes;
};

constexpr Row kUnary[] = {
    {"Abs", MapOp::abs, kNumbers},
    {"Ceil", MapOp::ceil, kReals},
    {"Cos", MapOp::cos, kReals},
    {"Elu", MapOp::elu, kReals},
    {"Erf", MapOp::erf, kReals},
    {"Exp", MapOp::exp, kReals},
    {"Floor", MapOp::floor, kReals},
    {"HardSigmoid", MapOp::hard_sigmoid, kReals},
    {"HardSwish", MapOp::hard_swish, kReals},
    {"IsNaN", MapOp::is_nan, kReals},
    {"LeakyRelu", MapOp::leaky_relu, kReals},
    {"Log", MapOp::log, kReals},
    {"Neg", MapOp::neg, kNumbers},
    {"Not", MapOp::logical_not, kBool},
    {"Reciprocal", MapOp::reciprocal, kReals},
    {"Relu", MapOp::relu, kNumbers},
    {"Round", MapOp::round, kReals},
    {"Sigmoid", MapOp::sigmoid, kReals},
    {"Sign", MapOp::sign, kNumbers},
    {"Sin", MapOp::sin, kReals},
    {"Softplus", MapOp::softplus, kReals},
    {"Sqrt", MapOp::sqrt, kReals},
    {"Swish", MapOp::swish, kReals},
    {"Tanh", MapOp::tanh, kReals},
};

constexpr Row kBinary[] = {
    {"Add", MapOp::add, kNumbers},         {"And", MapOp::logical_and, kBool},
    {"Div", MapOp::div, kNumbers},         {"Equal", MapOp::equal, kEverything},
    {"Greater", MapOp::greater, kNumbers}, {"GreaterOrEqual", MapOp::greater_equal, kNumbers},
    {"Less", MapOp::less, kNumbers},       {"LessOrEqual", MapOp::less_equal, kNumbers},
    {"Mul", MapOp::mul, kNumbers},         {"Or", MapOp::logical_or, kBool},
    {"PRelu", MapOp::prelu, kReals},       {"Sub", MapOp::sub, kNumbers},
    {"Xor", MapOp::logical_xor, kBool},
};

constexpr Row kVariadic[] = {
    {"Max", MapOp::max, kNumbers}, {"Min", MapOp::min, kNumbers}, {"Sum", MapOp::add, kReals}};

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
  declare("Cast", kEverything, with(unary, MapOp::copy)).types(kEverything);
  declare("Clip", kNumbers, clip).overwrites(0);
  declare("Gelu", kReals, gelu).overwrites(0);
  declare("IsInf", kReals, is_inf);
  declare("Mod", kNumbers, mod);
  declare("Pow", kReals, with(binary, MapOp::pow)).types(kNumbers).overwrites(0);
  declare("Where", kEverything, where);
}

}  // namespace bp_cuda
