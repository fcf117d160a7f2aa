#include "elementwise/operation.hpp"

namespace backplane::cpu {

Operation::Operation(const Matcher& matcher, bp::Node node)
    : parameters(activation_of(matcher, node)) {
  const Machine& machine = machine_of(matcher.call());
  std::string_view op = node.op();
  if (op.ends_with("izeLinear") || op == "Where") {
    operands = 3;
  } else if (op != "Clip" && node.num_inputs() > 1) {
    operands = 2;
  }
  reads_limits = op == "Clip" && !parameters;
  if (reads_limits) parameters.kind = Activation::Kind::clip;
  if (parameters) op = "Activation";
  if (node.get_int("fmod") != 0) op = "Remainder";
  if (op == "Elu") parameters.alpha = node.get_float("alpha");
  const DType from = node.input(0).dtype();
  const DType to = node.output(0).dtype();
  const auto computed = [](DType dtype) { return is_half(dtype) ? DType::f32 : dtype; };
  loop = vector_loop(machine, op, from, to);
  widens = loop == nullptr && op != "Where" && (is_half(from) || is_half(to));
  if (widens) loop = vector_loop(machine, op, computed(from), computed(to));
  if (loop == nullptr) loop = scalar_loop(op, computed(from), widens ? computed(to) : to);
}

}  // namespace backplane::cpu
