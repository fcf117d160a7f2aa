// An op that only moves elements, between a DequantizeLinear and a QuantizeLinear, moves the codes.
#pragma once

#include "base/copy.hpp"
#include "elementwise/code_table.hpp"

namespace backplane::cpu {

/// For a Pad, and for a Resize to the nearest pixel, with elements of this many bytes.
MappedCopy pad_copy(const bp::Node& node, size_t width);
MappedCopy nearest_copy(const bp::Node& node, size_t width);

/// The codes on either side of a node.
struct CodedMove {
  std::vector<int32_t> nodes;
  std::vector<Quantized> inputs, outputs;
};

/// Its first `count` inputs and all its outputs must be coded, and its other inputs constant.
std::optional<CodedMove> match_coded_move(const Matcher& matcher, int32_t node, size_t count = 1);

/// Proposes a Concat or a Split on codes, if it is one.
void group_coded_parts(Matcher& matcher, int32_t node);

}  // namespace backplane::cpu
