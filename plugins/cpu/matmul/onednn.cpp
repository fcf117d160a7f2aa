// Products with constant weights, and their bias, on oneDNN. The weights are packed once, in the
// layout that it picks for a typical number of rows, and every other number uses that too.
#include "base/onednn.hpp"

#include "families.hpp"

namespace backplane::cpu {
namespace {

/// The constant row that Gemm adds, or that an Add after the product does.
bp::Value bias_of(const bp::Call& call) {
  if (call.num_nodes() == 1) return call.input(2);
  const bp::Node add = call.node(1);
  return add.input(add.input(0) == call.output(0) ? 1 : 0);
}

class OnednnProduct {
 public:
  struct Plan {
    onednn::Layout x, y;
    onednn::Primitive primitive;
  };

  explicit OnednnProduct(bp::Call& call) : dtype_(call.input(0).dtype()) {
    constexpr int64_t kTypicalRows = 128;
    const Machine& machine = machine_of(call);
    const bp::Value weights = call.input(1);
    const bool transposed = call.get_int("transB") != 0;
    depth_ = weights.dim(transposed ? 1 : 0);
    columns_ = weights.dim(transposed ? 0 : 1);
    onednn::require_room();
    onednn::enter(machine);
    if (bias_of(call)) bias_ = onednn::layout({1, columns_}, dtype_, dnnl_ab);
    weights_ = onednn::layout({depth_, columns_}, dtype_, dnnl_format_tag_any);
    weights_ = plan_for(machine, kTypicalRows).primitive.layout(DNNL_ARG_WEIGHTS);
    const auto stored = onednn::layout({depth_, columns_}, dtype_, transposed ? dnnl_ba : dnnl_ab);
    const std::string key = "onednn " + std::to_string(weights.raw().constant_id) + " " +
                            onednn::key(stored) + onednn::key(weights_);
    packed_ = machine.weights().share(key, onednn::bytes(weights_), [&](std::byte* to) {
      const onednn::Primitive packing = onednn::reorder(machine, stored, weights_);
      std::vector<std::byte> scratch(packing.scratch_bytes());
      packing.run(machine,
                  {{DNNL_ARG_FROM, stored, call.constant(weights)}, {DNNL_ARG_TO, weights_, to}},
                  scratch.data());
    });
    Matcher(call).packed(weights);
  }

  Plan specialize(bp::Call& call) const {
    if (call.input(0).size() == 0) bp::refuse("the input is empty");
    onednn::require_room();
    Plan plan = plan_for(machine_of(call), static_cast<int64_t>(call.input(0).size()) / depth_);
    call.reserve_scratch(plan.primitive.scratch_bytes());
    return plan;
  }

  void run(bp::Call& call, const Plan& plan) const {
    plan.primitive.run(machine_of(call),
                       {{DNNL_ARG_SRC, plan.x, call.input(0).data()},
                        {DNNL_ARG_WEIGHTS, weights_, packed_.get()},
                        {DNNL_ARG_BIAS, bias_, bias_of(call).data()},
                        {DNNL_ARG_DST, plan.y, call.node(call.num_nodes() - 1).output(0).data()}},
                       call.scratch());
  }

 private:
  Plan plan_for(const Machine& machine, int64_t rows) const {
    dnnl_engine_t engine = onednn::enter(machine);
    Plan plan{onednn::layout({rows, depth_}, dtype_, dnnl_ab),
              onednn::layout({rows, columns_}, dtype_, dnnl_ab),
              {}};
    dnnl_primitive_desc_t description = nullptr;
    onednn::check(ONEDNN(dnnl_matmul_primitive_desc_create)(
                      &description, engine, plan.x.get(), weights_.get(), bias_.get(), plan.y.get(),
                      onednn::attributes().get()),
                  "do this product");
    plan.primitive = onednn::Primitive(description);
    return plan;
  }

  DType dtype_;
  int64_t depth_;
  int64_t columns_;
  onednn::Layout weights_, bias_;
  WeightBuffer packed_;
};

}  // namespace

void group_onednn_products(Matcher& matcher) {
  for (int32_t index = 0; index < matcher.num_nodes(); ++index) {
    if (!matcher.is(index, "MatMul") && !matcher.is(index, "Gemm")) continue;
    const bp::Node node = matcher.node(index);
    const bp::Value weights = node.input(1);
    if (!onednn::takes(matcher, node) || !is_fixed(weights) || weights.rank() != 2 ||
        weights.size() == 0 || node.get_int("transA") != 0 || node.get_float("alpha", 1) != 1) {
      continue;
    }
    const auto is_bias = [columns =
                              weights.dim(node.get_int("transB") != 0 ? 0 : 1)](bp::Value value) {
      return is_fixed(value) && value.rank() == 1 && value.dim(0) == columns;
    };
    if (node.input(2) && (!is_bias(node.input(2)) || node.get_float("beta") != 1)) continue;
    const auto add = matcher.step(matcher.start(index), "Add");
    const bool adds =
        !node.input(2) && add && add->chain.nodes.size() == 2 && is_bias(add->other());
    matcher.propose<OnednnProduct>(adds ? add->chain.nodes : std::vector{index});
  }
}

}  // namespace backplane::cpu
