// The weights of one direction of an RNN, a GRU or an LSTM, as products take them.
#pragma once

#include "matmul/gemm.hpp"

namespace backplane::cpu {

struct RecurrentMatrix {
  Panels panels;
  std::vector<float> scales;  ///< For each column, if the panels are of integers.
};

struct RecurrentWeights {
  RecurrentMatrix input;
  RecurrentMatrix recurrent;
  /// A GRU's candidate takes the hidden state through the reset gate, so it is no part of
  /// `recurrent`.
  RecurrentMatrix candidate;
};

/// From the node's W and R, at these addresses. Unless it `packs`, they are read where they lie.
RecurrentWeights float_weights(const Machine& machine, bp::Node node, size_t direction,
                               const void* w, const void* r, bool packs);

/// The codes of W or R, if a foldable DequantizeLinear makes it with a scale for each row.
std::optional<Quantized> coded_weights(const Matcher& matcher, bp::Value weights);
RecurrentMatrix pack_coded_weights(const bp::Call& call, const Quantized& weights,
                                   size_t direction);

}  // namespace backplane::cpu
