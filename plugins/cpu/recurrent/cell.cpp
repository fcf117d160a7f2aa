#include "recurrent/cell.hpp"

#include <strings.h>

#include <algorithm>
#include <cmath>

namespace backplane::cpu {
namespace {

using Kind = Activation::Kind;

constexpr std::pair<const char*, Activation> kFunctions[] = {
    {"HardSigmoid", {Kind::hard_sigmoid, 0.2F, 0.5F}},
    {"LeakyRelu", {Kind::leaky_relu, 0.01F}},
    {"Relu", {Kind::clip, 0, HUGE_VALF}},
    {"Sigmoid", {Kind::sigmoid}},
    {"Tanh", {Kind::tanh}},
};

Activation function_named(const char* name) {
  for (const auto& [known, function] : kFunctions) {
    if (strcasecmp(known, name) == 0) return function;
  }
  bp::refuse("it has a rare activation");
}

}  // namespace

Cell::Cell(const Machine& machine, const bp::Node& node, size_t direction)
    : functions_{{{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}}},
      activate_(vector_loop(machine, "Activation")),
      add_(vector_loop(machine, "Add")),
      subtract_(vector_loop(machine, "Sub")),
      multiply_(vector_loop(machine, "Mul")) {
  if (node.get_int("input_forget") != 0) bp::refuse("it couples the input and forget gates");
  if (node.attribute("clip") != nullptr) {
    clip_ = {Kind::clip, -node.get_float("clip"), node.get_float("clip")};
  }
  const size_t each = node.op() == "RNN" ? 1 : node.op() == "GRU" ? 2 : 3;
  const auto names = node.get_strings("activations");
  const auto alphas = node.get_floats("activation_alpha");
  const auto betas = node.get_floats("activation_beta");
  // The functions of both directions draw on the same two lists, as they need them.
  const float* alpha = alphas.begin();
  const float* beta = betas.begin();
  for (size_t i = 0; i < std::min(names.size(), (direction + 1) * each); ++i) {
    Activation& function = functions_[i % each] = function_named(names[i]);
    const bool has_both = function.kind == Kind::hard_sigmoid;
    if ((has_both || function.kind == Kind::leaky_relu) && alpha != alphas.end()) {
      function.alpha = *alpha++;
    }
    if (has_both && beta != betas.end()) function.beta = *beta++;
  }
}

void Cell::apply(Loop loop, const float* a, const float* b, float* y, size_t count) {
  loop({{a, b}, {1, 1}, y, count, {}});
}

void Cell::activate(const Activation& function, const float* x, float* y, size_t count) const {
  activate_({{x}, {1}, y, count, function});
}

void Cell::gate(size_t function, float* values, size_t count) const {
  if (clip_) activate(clip_, values, values, count);
  activate(functions_[function], values, values, count);
}

void Cell::rnn(size_t size, float* gates, float* hidden) const {
  gate(0, gates, size);
  std::copy_n(gates, size, hidden);
}

void Cell::lstm(size_t size, float* gates, const float* peepholes, float* hidden,
                float* memory) const {
  enum : size_t { kInput, kOutput, kForget, kCandidate };
  const auto at = [=](size_t index) { return gates + (index * size); };
  // The old hidden state has been used, so it serves as room for products.
  const auto open = [&](size_t index) {
    if (peepholes != nullptr) {
      apply(multiply_, peepholes + (index * size), memory, hidden, size);
      add(at(index), hidden, size);
    }
    gate(0, at(index), size);
  };
  open(kInput);
  open(kForget);
  gate(1, at(kCandidate), size);
  apply(multiply_, at(kCandidate), at(kInput), at(kCandidate), size);
  apply(multiply_, memory, at(kForget), memory, size);
  add(memory, at(kCandidate), size);
  open(kOutput);
  activate(functions_[2], memory, hidden, size);
  apply(multiply_, hidden, at(kOutput), hidden, size);
}

void Cell::gru_reset(size_t size, float* gates, const float* gated) const {
  gate(0, gates, 2 * size);
  apply(multiply_, gates + size, gated, gates + size, size);
}

void Cell::gru_update(size_t size, float* gates, float* hidden) const {
  float* const candidate = gates + (2 * size);
  gate(1, candidate, size);
  apply(subtract_, hidden, candidate, hidden, size);
  apply(multiply_, hidden, gates, hidden, size);
  add(hidden, candidate, size);
}

}  // namespace backplane::cpu
