// RNN, GRU and LSTM: one matrix product for the inputs of every step, and then a launch for each
// step. They are declared in f32 alone, since a state that is rounded at each step drifts.
#include <strings.h>

#include <algorithm>
#include <bit>

#include "ops/families.hpp"
#include "ops/layout.hpp"
#include "ops/product.hpp"

namespace bp_cuda {
namespace {

enum Input : size_t { kX, kW, kR, kBias, kLengths, kHidden, kCell, kPeepholes };

Gate::Kind function_named(const char* name) {
  constexpr std::pair<const char*, Gate::Kind> known[] = {
      {"Sigmoid", Gate::Kind::sigmoid},
      {"Tanh", Gate::Kind::tanh},
      {"Relu", Gate::Kind::relu},
      {"HardSigmoid", Gate::Kind::hard_sigmoid}};
  for (const auto& [text, kind] : known) {
    if (strcasecmp(name, text) == 0) return kind;
  }
  bp::refuse(std::string("cuda's recurrent ops do not have the activation ") + name);
}

/// What a node's attributes say.
StepParams settings_of(const bp::Call& call) {
  StepParams p{};
  p.kind = call.op() == "LSTM" ? Cell::lstm : call.op() == "GRU" ? Cell::gru : Cell::plain;
  p.directions = call.get_string("direction") == "bidirectional" ? 2 : 1;
  p.reverse = call.get_string("direction") == "reverse";
  p.batch_first = call.get_int("layout") != 0;
  p.input_forget = call.get_int("input_forget") != 0;
  p.clip = call.get_float("clip", INFINITY);

  const size_t each = p.kind == Cell::lstm ? 3 : p.kind == Cell::gru ? 2 : 1;
  const auto names = call.get_strings("activations");
  const auto alphas = call.get_floats("activation_alpha");
  const auto betas = call.get_floats("activation_beta");
  if (!names.empty() && names.size() < each * p.directions)
    bp::refuse("`activations` is too short");
  // Alphas and betas go in order to the functions that take them.
  for (size_t i = 0, taken = 0; i < each * p.directions; ++i) {
    const char* usual = i % each == 0 && p.kind != Cell::plain ? "Sigmoid" : "Tanh";
    Gate& gate = p.functions[i / each][i % each];
    gate.kind = function_named(names.empty() ? usual : names[i]);
    if (gate.kind != Gate::Kind::hard_sigmoid) continue;
    gate.alpha = taken < alphas.size() ? alphas[taken] : 0.2F;
    gate.beta = taken < betas.size() ? betas[taken] : 0.5F;
    ++taken;
  }
  return p;
}

class Recurrent {
 public:
  struct Plan {
    StepParams params;
    Product product;
    size_t inputs, states;
  };

  static void check(bp::Call& call) { settings_of(call); }

  explicit Recurrent(bp::Call& call) { gpu_of(call).blas(); }

  Plan specialize(bp::Call& call) const {
    constexpr uint64_t least_terms = 8;  // For each lane.
    const bp::Value x = call.input(kX);
    StepParams p = settings_of(call);
    p.steps = x.dim(p.batch_first ? 1 : 0);
    p.batch = x.dim(p.batch_first ? 0 : 1);
    p.size = call.input(kR).dim(2);
    p.lanes =
        static_cast<int>(std::clamp<uint64_t>(std::bit_floor(p.size / least_terms), 1, kWarp));
    ProductShape shape;
    shape.m = p.steps * p.batch;
    shape.n = p.directions * call.input(kR).dim(1);
    shape.k = x.dim(2);
    shape.transpose_b = true;
    shape.tf32 = allows_tf32(call);
    return {p, Product(call, shape), call.reserve_scratch(shape.m * shape.n * sizeof(float)),
            call.reserve_scratch(kStates * units(p) * sizeof(float))};
  }

  void run(bp::Call& call, const Plan& plan) const {
    Stream& stream = stream_of(call);
    StepParams p = bound(call, plan);
    // The kernel writes nothing past a sequence's end, nor the last state of an empty one.
    for (size_t i = 0; i < call.num_outputs() && (p.lengths != nullptr || p.steps == 0); ++i) {
      clear(stream, call.output(i));
    }
    ProductOperands operands;
    operands.a = call.input(kX).data();
    operands.b = call.input(kW).data();
    operands.y = call.scratch(plan.inputs);
    plan.product.run(call, operands);

    auto* states = call.scratch<float>(plan.states);
    p.next_cell = states + (2 * units(p));
    p.reset_hidden = states + (3 * units(p));
    const auto launch = [&](StepPart part) {
      p.part = part;
      stream.launch<Kernel::recurrent_step>(p, ((units(p) * p.lanes) + kBlock - 1) / kBlock);
    };
    const bool resets_first = p.kind == Cell::gru && call.get_int("linear_before_reset") == 0;
    for (; p.step < p.steps; ++p.step) {
      p.next_hidden = states + (p.step % 2 * units(p));
      if (resets_first) launch(StepPart::reset);
      launch(resets_first ? StepPart::rest : StepPart::whole);
      p.hidden = p.next_hidden;
      p.cell = p.next_cell;
    }
  }

 private:
  /// Two hidden states that take turns, the cell, and a GRU's hidden state after its reset.
  static constexpr size_t kStates = 4;

  static int64_t units(const StepParams& p) { return p.directions * p.batch * p.size; }

  static StepParams bound(const bp::Call& call, const Plan& plan) {
    StepParams p = plan.params;
    p.inputs = call.scratch<float>(plan.inputs);
    p.weights = call.input(kR).data<float>();
    p.bias = call.input(kBias).data<float>();
    p.peepholes = call.input(kPeepholes).data<float>();
    p.lengths = call.input(kLengths).data<int32_t>();
    p.hidden = call.input(kHidden).data<float>();
    p.cell = call.input(kCell).data<float>();
    p.out = call.output(0).data<float>();
    p.last_hidden = call.output(1).data<float>();
    p.last_cell = call.output(2).data<float>();
    p.fault = stream_of(call).fault_word();
    return p;
  }
};

}  // namespace

void declare_recurrent(bp::Plugin& plugin) {
  for (const char* op : {"GRU", "LSTM", "RNN"}) plugin.op<Recurrent>(op, {bp::DType::f32});
}

}  // namespace bp_cuda
