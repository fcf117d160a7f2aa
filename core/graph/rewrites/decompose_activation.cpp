#include <numbers>

#include "graph/rewrites/constant_reader.hpp"
#include "graph/rewrites/decompositions.hpp"

namespace bp {
namespace {

/// Arithmetic on the node's first input, `x`, in its dtype.
struct Formula {
  ValueId number(double value) const { return builder.scalar(builder.dtype(x), value); }
  ValueId input(size_t i) const { return builder.cast(node.inputs[i], builder.dtype(x)); }
  ValueId of(std::string_view op, ValueId a) const { return builder.op(op, {a}); }
  ValueId of(std::string_view op, ValueId a, ValueId b) const { return builder.op(op, {a, b}); }
  ValueId plus(ValueId a, double b) const { return of("Add", a, number(b)); }
  ValueId times(ValueId a, double b) const { return b == 1 ? a : of("Mul", a, number(b)); }
  /// `negative` where x is below 0, and else x.
  ValueId below_zero(ValueId negative) const {
    return builder.op("Where", {of("Less", x, number(0)), negative, x});
  }
  ValueId elu(double alpha) const { return below_zero(times(plus(of("Exp", x), -1), alpha)); }
  /// The activation named, with the node's attributes, times the second input.
  ValueId gated(const char* op) const {
    Node activation = node;
    activation.op = op;
    activation.name += "/gate";
    return of("Mul", builder.copy(activation, {x})[0], node.inputs[1]);
  }
  float alpha() const { return node.get_float("alpha", 1); }

  Builder& builder;
  const Node& node;
  ValueId x;
};

ValueId gelu(const Formula& f) {
  ValueId curve = kAbsent;
  if (f.node.get_string("approximate") == "tanh") {
    const ValueId factor = f.plus(f.times(f.of("Mul", f.x, f.x), 0.044715), 1);
    const ValueId scaled = f.times(f.x, std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
    curve = f.of("Tanh", f.of("Mul", scaled, factor));
  } else {
    curve = f.of("Erf", f.times(f.x, 1 / std::numbers::sqrt2));
  }
  return f.of("Mul", f.times(f.x, 0.5), f.plus(curve, 1));
}

ValueId hard_sigmoid(const Formula& f, double alpha, double beta) {
  return f.builder.op("Clip", {f.plus(f.times(f.x, alpha), beta), f.number(0), f.number(1)});
}

ValueId clip(const Formula& f) {
  ValueId result = f.x;
  for (const size_t side : {1, 2}) {
    ValueId bound = f.node.input(side);
    if (bound == kAbsent) continue;
    // A bound has one element, and must not add axes.
    if (f.builder.rank(bound) != 0) bound = f.of("Reshape", bound, f.builder.list({}));
    result = f.of(side == 1 ? "Max" : "Min", result, bound);
  }
  return result;
}

ValueId sum(const Formula& f) {
  ValueId total = f.x;
  for (size_t i = 1; i < f.node.inputs.size(); ++i) total = f.of("Add", total, f.input(i));
  return total;
}

/// Whether 16 bits cannot bear the formula's steps: it adds numbers that nearly cancel, raises e to
/// a power, has a partial sum that may overflow, or has a factor that f16 cannot hold.
bool is_delicate(const Node& node, DType dtype) {
  if (node.op == "Sum") return node.inputs.size() > 2;
  if (node.op == "LeakyRelu") {
    const double alpha = std::abs(node.get_float("alpha"));
    return alpha != 0 && (alpha < smallest_normal(dtype) || alpha > 1 / smallest_normal(dtype));
  }
  return is_one_of(node.op, {"Elu", "Gelu", "HardSigmoid", "HardSwish", "Mean", "Mish", "Selu",
                             "Sigmoid", "Swish"});
}

using F = const Formula&;

constexpr struct {
  std::string_view op;
  ValueId (*formula)(F);
} kFormulas[] = {
    {"Clip", clip},
    {"Elu", [](F f) { return f.elu(f.alpha()); }},
    {"GeGLU", [](F f) { return f.gated("Gelu"); }},
    {"Gelu", gelu},
    {"HardSigmoid", [](F f) { return hard_sigmoid(f, f.alpha(), f.node.get_float("beta")); }},
    {"HardSwish", [](F f) { return f.of("Mul", f.x, hard_sigmoid(f, 1.0 / 6, 0.5)); }},
    {"LeakyRelu", [](F f) { return f.below_zero(f.times(f.x, f.alpha())); }},
    {"Mean", [](F f) { return f.of("Div", sum(f), f.number(std::ssize(f.node.inputs))); }},
    {"Mish", [](F f) { return f.of("Mul", f.x, f.of("Tanh", f.of("Softplus", f.x))); }},
    {"Neg", [](F f) { return f.times(f.x, -1); }},
    {"PRelu", [](F f) { return f.below_zero(f.of("Mul", f.x, f.node.inputs[1])); }},
    {"Reciprocal", [](F f) { return f.of("Div", f.number(1), f.x); }},
    {"Relu", [](F f) { return f.of("Max", f.x, f.number(0)); }},
    {"Selu", [](F f) { return f.times(f.elu(f.alpha()), f.node.get_float("gamma")); }},
    {"Sigmoid",
     [](F f) { return f.of("Div", f.number(1), f.plus(f.of("Exp", f.times(f.x, -1)), 1)); }},
    {"Softsign", [](F f) { return f.of("Div", f.x, f.plus(f.of("Abs", f.x), 1)); }},
    {"Sum", sum},
    {"SwiGLU", [](F f) { return f.gated("Swish"); }},
    {"Swish", [](F f) { return f.of("Mul", f.x, f.of("Sigmoid", f.times(f.x, f.alpha()))); }},
};

}  // namespace

ValueIds decompose_activation(Builder& builder, const Node& node) {
  for (const auto& [op, formula] : kFormulas) {
    if (op != node.op || node.inputs.size() > kMaxTerms) continue;
    const ValueId x = node.inputs[0];
    const bool delicate = is_delicate(node, builder.dtype(x));
    const ValueId result = formula({builder, node, delicate ? widened(builder, x) : x});
    return {builder.cast(result, builder.dtype(x))};
  }
  return {};
}

}  // namespace bp
