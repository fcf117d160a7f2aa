// The pointwise functions that a kernel can apply to its result before storing it.
#pragma once

#include "base/machine.hpp"

namespace backplane::cpu {

struct Activation {
  enum class Kind {
    none,
    clip,          ///< To [alpha, beta]. Relu is clip to [0, infinity].
    leaky_relu,    ///< x < 0 ? alpha * x : x
    sigmoid,       ///< 1 / (1 + exp(-x))
    tanh,          ///< tanh(x)
    gelu,          ///< By erf.
    gelu_tanh,     ///< The approximation by tanh.
    swish,         ///< x * sigmoid(alpha * x)
    hard_sigmoid,  ///< alpha * x + beta, clipped to [0, 1]
    hard_swish,    ///< x * hard_sigmoid(x)
  };

  Kind kind = Kind::none;
  float alpha = 0;
  float beta = 0;

  explicit operator bool() const { return kind != Kind::none; }
};

/// What one node computes from its input 0, if that is an activation with constant parameters.
Activation activation_of(const Matcher& matcher, bp::Node node);

/// If an activation follows the chain, in one node or as x * gate(x), adds it to the chain.
Activation take_activation(const Matcher& matcher, Chain& chain);

/// Adds the Casts between f32 and bf16 that follow. Sums of bf16 products are f32, so after such a
/// product these only decide how it is stored.
void take_float_casts(const Matcher& matcher, Chain& chain);

}  // namespace backplane::cpu
