// The constants of a linear layer, read into the forms that a product takes.
#pragma once

#include "matmul/gemm.hpp"
#include "matmul/layer.hpp"

namespace backplane::cpu {

struct PackedLayer {
  Panels panels;              ///< Only its depth and columns, if there are `blocks`.
  BlockWeights blocks;        ///< For a layer with an `input_block`.
  std::vector<float> scales;  ///< One for each column, or empty.
  std::vector<float> bias;    ///< Likewise.
};

/// For `prepare`. With `integers`, the layer's input will be 8-bit codes. `sibling` is null, or
/// the weights of a layer that shares that input.
PackedLayer pack_layer(const Matcher& matcher, const Layer& layer, bool integers,
                       const Panels* sibling);

}  // namespace backplane::cpu
