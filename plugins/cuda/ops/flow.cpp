#include "ops/flow.hpp"

#include <algorithm>

namespace bp_cuda {
namespace {

bool is_view(const bp::Node& node) {
  const std::string_view op = node.op();
  return op == "Reshape" || op == "Squeeze" || op == "Unsqueeze" || op == "Flatten" ||
         op == "Identity";
}

}  // namespace

bool same_shape(bp::Value a, bp::Value b) {
  return a.rank() >= 0 && a.rank() == b.rank() &&
         std::equal(a.shape().begin(), a.shape().end(), b.shape().begin());
}

bool is_row(bp::Value value, int64_t columns) {
  const auto shape = value.shape();
  return columns > 0 && value.dim(-1) == columns &&
         std::all_of(shape.begin(), shape.end() - 1, [](int64_t extent) { return extent == 1; });
}

Flow::Flow(const bp::Call& call)
    : call_(call),
      makers_(call.num_values(), -1),
      readers_(call.num_values()),
      taken_(call.num_nodes(), false) {
  for (int32_t index = 0; index < static_cast<int32_t>(call.num_nodes()); ++index) {
    const bp::Node member = node(index);
    for (size_t i = 0; i < member.num_inputs(); ++i) {
      if (member.input(i)) readers_[member.input(i).index()].push_back(index);
    }
    for (size_t i = 0; i < member.num_outputs(); ++i) {
      if (member.output(i)) makers_[member.output(i).index()] = index;
    }
    // A weight's Cast is left for the core to compute once.
    taken_[index] = member.foldable();
  }
}

int32_t Flow::maker(bp::Value value) const {
  const int32_t index = makers_[value.index()];
  return index < 0 || taken(index) ? -1 : index;
}

int32_t Flow::sole_reader(bp::Value value) const {
  const std::vector<int32_t>& all = readers(value);
  return value.is_output() || all.size() != 1 || taken(all[0]) ? -1 : all[0];
}

bp::Value Flow::past_views(bp::Value value, std::vector<int32_t>& nodes) const {
  for (int32_t reader = sole_reader(value);
       reader >= 0 && is_view(node(reader)) && node(reader).input(0) == value;
       reader = sole_reader(value)) {
    nodes.push_back(reader);
    value = node(reader).output(0);
  }
  return value;
}

bp::Value Flow::before_views(bp::Value value, std::vector<int32_t>& nodes) const {
  while (sole_reader(value) >= 0 && maker(value) >= 0 && is_view(node(maker(value)))) {
    nodes.push_back(maker(value));
    value = node(nodes.back()).input(0);
  }
  return value;
}

bool Flow::is_weight(bp::Value value) const {
  const int32_t index = makers_[value.index()];
  return value.is_constant() || (index >= 0 && node(index).foldable());
}

void Flow::packed(bp::Value value) const {
  if (readers(value).size() == 1) call_.packed(value);
}

Chain Flow::start(int32_t head) const {
  Chain chain;
  chain.nodes = {head};
  chain.result = node(head).output(0).index();
  return chain;
}

Flow::Step Flow::next(const Chain& chain) const {
  Step step;
  step.value = past_views(call_.value(chain.result), step.views);
  step.node = sole_reader(step.value);
  return step;
}

bp::Value Flow::other_addend(const Step& step) const {
  if (step.node < 0 || node(step.node).op() != "Add") return {};
  const bp::Node add = node(step.node);
  return add.input(add.input(0) == step.value ? 1 : 0);
}

void Flow::append(Chain& chain, const Step& step) const {
  chain.nodes.insert(chain.nodes.end(), step.views.begin(), step.views.end());
  chain.nodes.push_back(step.node);
  chain.result = node(step.node).output(0).index();
}

void Flow::take_bias(Chain& chain, int64_t columns) const {
  const Step step = next(chain);
  const bp::Value other = other_addend(step);
  if (!other || !is_row(other, columns) || step.value.dim(-1) != columns) return;
  chain.bias = other.index();
  append(chain, step);
}

void Flow::take_residual(Chain& chain) const {
  const Step step = next(chain);
  const bp::Value other = other_addend(step);
  if (!other || !same_shape(other, step.value)) return;
  chain.residual = other.index();
  append(chain, step);
}

void Flow::take_activation(Chain& chain) const {
  const Step step = next(chain);
  if (step.node < 0) return;
  const bp::Node activation = node(step.node);
  if (activation.op() == "Relu") {
    chain.activation = Activation::relu;
  } else if (activation.op() == "Gelu") {
    const bool tanh = activation.get_string("approximate") == "tanh";
    chain.activation = tanh ? Activation::gelu_tanh : Activation::gelu;
  } else {
    return;
  }
  append(chain, step);
}

void Flow::require_same_sizes(const bp::Call& call, const Chain& chain) {
  const size_t size = call.node(static_cast<size_t>(chain.nodes[0])).output(0).size();
  if (call.value(chain.result).size() != size ||
      (chain.residual >= 0 && call.value(chain.residual).size() != size)) {
    bp::refuse("the Add that follows broadcasts");
  }
}

bool Flow::take(std::vector<int32_t>& nodes) {
  if (nodes.size() < 2) return false;
  std::sort(nodes.begin(), nodes.end());
  for (const int32_t index : nodes) taken_[index] = true;
  return true;
}

}  // namespace bp_cuda
