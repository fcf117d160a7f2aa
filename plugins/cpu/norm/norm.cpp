// Softmax, LogSoftmax, LayerNormalization and RMSNormalization.
#include "families.hpp"
#include "norm/rows.hpp"

namespace backplane::cpu {
namespace {

void softmax(bp::Call& call) {
  const Machine& machine = machine_of(call);
  const bp::Value input = call.input(0);
  const auto [outer, length, inner] = split_at(input, call.get_int("axis"));
  const bool logarithm = call.op() == "LogSoftmax";
  const auto* x = input.data<float>();
  auto* y = call.output(0).data<float>();
  if (inner == 1) {
    return machine.parallel_ranges(outer, grain_for(length), [&](size_t begin, size_t end, size_t) {
      const size_t at = begin * length;
      softmax_rows(machine, x + at, y + at, end - begin, length, logarithm);
    });
  }
  constexpr size_t kBand = 64;
  const size_t bands = ceil_div(inner, kBand);
  machine.parallel_ranges(outer * bands, grain_for(length * std::min(inner, kBand)),
                          [&](size_t begin, size_t end, size_t) {
                            for (size_t item = begin; item < end; ++item) {
                              const size_t column = item % bands * kBand;
                              const size_t at = (item / bands * length * inner) + column;
                              softmax_columns(machine, x + at, y + at, length, inner,
                                              std::min(kBand, inner - column), logarithm);
                            }
                          });
}

class Norm {
 public:
  struct Plan {
    RowNorm norm;
    size_t rows;
  };

  static void check(bp::Call& call) {
    if (call.get_int("stash_type", BP_F32) != BP_F32) bp::refuse("stash_type is not f32");
  }

  Plan specialize(bp::Call& call) const {
    const bp::Value x = call.input(0);
    const int64_t axis = from_front(call.get_int("axis"), x.rank());
    Plan plan{{}, elements_in(x, 0, axis)};
    plan.norm.width = elements_in(x, axis);
    plan.norm.epsilon = call.get_float("epsilon");
    plan.norm.centred = call.op() == "LayerNormalization";
    for (const bp::Value weight : {call.input(1), call.input(2)}) {
      if (!weight) continue;
      const int64_t first = std::max<int64_t>(0, weight.rank() - (x.rank() - axis));
      if (weight.size() != plan.norm.width || elements_in(weight, 0, first) != 1) {
        bp::refuse("the scale or bias does not have the normalised shape");
      }
    }
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    const Machine& machine = machine_of(call);
    RowNorm norm = plan.norm;
    norm.x = call.input(0).data<float>();
    norm.scale = call.input(1).data<float>();
    norm.bias = call.input(2).data<float>();
    norm.y = call.output(0).data<float>();
    norm.mean = call.output(1).data<float>();
    norm.inverse_stddev = call.output(2).data<float>();
    machine.parallel_ranges(
        plan.rows, grain_for(norm.width),
        [&](size_t begin, size_t end, size_t) { normalize_rows(machine, norm, begin, end); });
  }
};

}  // namespace

void declare_norms(bp::Plugin& plugin) {
  const bp::DTypes f32 = {DType::f32};
  plugin.op("Softmax", f32, softmax).overwrites(0);
  plugin.op("LogSoftmax", f32, softmax).overwrites(0);
  plugin.op<Norm>("LayerNormalization", f32).types(f32).overwrites(0);
  plugin.op<Norm>("RMSNormalization", f32).types(f32).overwrites(0);
}

}  // namespace backplane::cpu
