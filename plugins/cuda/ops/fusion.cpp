#include "ops/fusion.hpp"

namespace bp_cuda {

void Fusion::take(const bp::Step& step) {
  nodes = step.chain.nodes;
  result = step.chain.end.index();
}

void Fusion::take_bias(const Matcher& matcher, int64_t columns) {
  const auto add = matcher.step(chain(matcher), "Add");
  if (!add || !is_row(add->other(), columns) || add->node.input(add->slot).dim(-1) != columns)
    return;
  bias = add->other().index();
  take(*add);
}

void Fusion::take_residual(const Matcher& matcher) {
  if (const auto add = matcher.residual(chain(matcher))) {
    residual = add->other().index();
    take(*add);
  }
}

void Fusion::take_activation(const Matcher& matcher) {
  const auto step = matcher.step(chain(matcher));
  if (!step || (step->node.op() != "Relu" && step->node.op() != "Gelu")) return;
  activation = step->node.op() == "Relu"                        ? Activation::relu
               : step->node.get_string("approximate") == "tanh" ? Activation::gelu_tanh
                                                                : Activation::gelu;
  take(*step);
}

void Fusion::require_same_sizes(const bp::Call& call) const {
  const size_t size = call.node(nodes[0]).output(0).size();
  if (call.value(result).size() != size || (residual >= 0 && call.value(residual).size() != size)) {
    bp::refuse("the Add that follows broadcasts");
  }
}

}  // namespace bp_cuda
