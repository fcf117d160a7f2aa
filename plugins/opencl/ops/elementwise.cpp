// Ops that take each position alone.
#include <map>

#include "ops/families.hpp"
#include "ops/launch.hpp"
#include "ops/walk.hpp"

namespace bp_opencl {
namespace {

using Codes = std::map<std::string_view, int>;

const Codes kUnaryOps = {{"Erf", kErf},
                         {"Exp", kExp},
                         {"Gelu", kGelu},
                         {"HardSigmoid", kHardSigmoid},
                         {"HardSwish", kHardSwish},
                         {"LeakyRelu", kLeakyRelu},
                         {"Neg", kNeg},
                         {"Relu", kRelu},
                         {"Sigmoid", kSigmoid},
                         {"Sqrt", kSqrt},
                         {"Tanh", kTanh}};
const Codes kBinaryOps = {{"Add", kAdd}, {"Sub", kSub}, {"Mul", kMul}, {"Div", kDiv}};

/// Over the output, and each input as it broadcasts.
Walk broadcast_inputs(const bp::Call& call) {
  const Shape shape = narrow_shape(call.output(0));
  std::vector<Shape> strides;
  for (size_t i = 0; i < call.num_inputs(); ++i) {
    strides.push_back(broadcast_strides(narrow_shape(call.input(i)), shape.size()));
  }
  return make_walk(shape, strides);
}

Work unary(bp::Call& call) {
  const int count = narrow(call.output(0).size());
  const int op = call.get_string("approximate") == "tanh" ? kGeluTanh : kUnaryOps.at(call.op());
  const float alpha = call.get_float("alpha");
  const float beta = call.get_float("beta");
  return [=](const Launch& run) {
    run.for_elements("unary", count, {count, op, alpha, beta, run.input(0), run.output(0)});
  };
}

Work clip(bp::Call& call) {
  return [count = narrow(call.output(0).size())](const Launch& run) {
    run.for_elements("clip", count,
                     {count, run.input(0), run.input(1), run.input(2), run.output(0)});
  };
}

Work binary(bp::Call& call) {
  return [walk = broadcast_inputs(call), op = kBinaryOps.at(call.op())](const Launch& run) {
    run.for_elements("binary", walk.count, {walk, op, run.input(0), run.input(1), run.output(0)});
  };
}

Work equal(bp::Call& call) {
  return [walk = broadcast_inputs(call)](const Launch& run) {
    run.for_elements("equal", walk.count, {walk, run.input(0), run.input(1), run.output(0)});
  };
}

Work where(bp::Call& call) {
  return [walk = broadcast_inputs(call)](const Launch& run) {
    run.for_elements("where", walk.count,
                     {walk, run.input(0), run.input(1), run.input(2), run.output(0)});
  };
}

}  // namespace

void declare_elementwise(bp::Plugin& plugin) {
  for (const auto& [name, code] : kUnaryOps) {
    plugin.op<Planned<unary>>(std::string(name), kF32).overwrites(0);
  }
  for (const auto& [name, code] : kBinaryOps) {
    plugin.op<Planned<binary>>(std::string(name), kF32).overwrites(0).overwrites(1);
  }
  plugin.op<Planned<clip>>("Clip", kF32).overwrites(0);
  plugin.op<Planned<equal>>("Equal", kF32);
  plugin.op<Planned<where>>("Where", kF32).overwrites(1).overwrites(2);
}

}  // namespace bp_opencl
