#include "base/activation.hpp"

#include <limits>

namespace backplane::cpu {
namespace {

using Kind = Activation::Kind;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

Activation clip_of(const Matcher& matcher, bp::Node node) {
  const auto low = node.input(1) ? matcher.scalar(node.input(1)) : -kInfinity;
  const auto high = node.input(2) ? matcher.scalar(node.input(2)) : kInfinity;
  return low && high ? Activation{Kind::clip, *low, *high} : Activation{};
}

/// x * Sigmoid(x), x * Sigmoid(c * x) or x * HardSigmoid(x), where x is the chain's end.
Activation take_gated(const Matcher& matcher, Chain& chain) {
  const bp::Value x = chain.end;
  const auto& readers = matcher.readers(x);
  if (x.is_output() || readers.size() != 2 || !matcher.is(readers[1], "Mul")) return {};
  std::vector<int32_t> nodes = {readers[0]};
  std::optional<float> factor = 1.0F;
  if (matcher.is(readers[0], "Mul")) {
    const bp::Node scaling = matcher.node(readers[0]);
    const bp::Value constant = scaling.input(scaling.input(0) == x ? 1 : 0);
    factor = constant.rank() <= x.rank() ? matcher.scalar(constant) : std::nullopt;
    nodes.push_back(matcher.sole_reader(scaling.output(0)));
  }
  Activation gated;
  if (factor && matcher.is(nodes.back(), "Sigmoid")) gated = {Kind::swish, *factor};
  if (nodes.size() == 1 && matcher.is(nodes[0], "HardSigmoid")) {
    gated = activation_of(matcher, matcher.node(nodes[0]));
    gated.kind = Kind::hard_swish;
  }
  if (!gated || matcher.sole_reader(matcher.node(nodes.back()).output(0)) != readers[1]) return {};
  nodes.push_back(readers[1]);
  chain.nodes.insert(chain.nodes.end(), nodes.begin(), nodes.end());
  chain.end = matcher.node(readers[1]).output(0);
  return gated;
}

}  // namespace

Activation activation_of(const Matcher& matcher, bp::Node node) {
  const std::string_view op = node.op();
  if (op == "Relu") return {Kind::clip, 0, kInfinity};
  if (op == "Clip") return clip_of(matcher, node);
  if (op == "LeakyRelu") return {Kind::leaky_relu, node.get_float("alpha")};
  if (op == "Sigmoid") return {Kind::sigmoid};
  if (op == "Tanh") return {Kind::tanh};
  if (op == "Gelu")
    return {node.get_string("approximate") == "tanh" ? Kind::gelu_tanh : Kind::gelu};
  if (op == "Swish") return {Kind::swish, node.get_float("alpha")};
  if (op == "HardSigmoid") {
    return {Kind::hard_sigmoid, node.get_float("alpha"), node.get_float("beta")};
  }
  if (op == "HardSwish") return {Kind::hard_swish, 1.0F / 6, 0.5F};
  return {};
}

Activation take_activation(const Matcher& matcher, Chain& chain) {
  if (auto step = matcher.step(chain); step && step->slot == 0) {
    const Activation activation = activation_of(matcher, step->node);
    if (activation) chain = std::move(step->chain);
    return activation;
  }
  Chain viewed = matcher.past_views(chain);
  const Activation gated = take_gated(matcher, viewed);
  if (gated) chain = std::move(viewed);
  return gated;
}

void take_float_casts(const Matcher& matcher, Chain& chain) {
  while (const auto cast = matcher.step(chain, "Cast")) {
    if (cast->chain.end.dtype() != DType::f32 && cast->chain.end.dtype() != DType::bf16) return;
    chain = cast->chain;
  }
}

}  // namespace backplane::cpu
