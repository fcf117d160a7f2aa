// The gates of one direction of an RNN, a GRU or an LSTM: all of a step but its matrix products.
#pragma once

#include "elementwise/loops.hpp"

namespace backplane::cpu {

class Cell {
 public:
  /// Refuses the node if it names a function that has no vector loop.
  Cell(const Machine& machine, const bp::Node& node, size_t direction);

  // Each takes one sequence's gates before their activations, overwrites them, and moves its state
  // on. A gate and a state have `size` elements.

  void rnn(size_t size, float* gates, float* hidden) const;
  /// The gates are input, output, forget and candidate. `peepholes` may be null.
  void lstm(size_t size, float* gates, const float* peepholes, float* hidden, float* memory) const;
  /// The first half of a GRU's step, whose gates are update, reset and candidate. It leaves
  /// `gated` times the reset gate in that gate's place.
  void gru_reset(size_t size, float* gates, const float* gated) const;
  /// The second half, once the candidate has its share of the hidden state.
  void gru_update(size_t size, float* gates, float* hidden) const;

  /// to += from
  void add(float* to, const float* from, size_t count) const { apply(add_, to, from, to, count); }

 private:
  static void apply(Loop loop, const float* a, const float* b, float* y, size_t count);
  void activate(const Activation& function, const float* x, float* y, size_t count) const;
  /// Clips, and then applies one of the functions.
  void gate(size_t function, float* values, size_t count) const;

  std::array<Activation, 3> functions_;
  Activation clip_;
  Loop activate_;
  Loop add_;
  Loop subtract_;
  Loop multiply_;
};

}  // namespace backplane::cpu
