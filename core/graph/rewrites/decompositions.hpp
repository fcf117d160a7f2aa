// Ops as simpler ops. Each gives the node's outputs, or nothing if it cannot say this node.
#pragma once

#include "graph/rewrites/builder.hpp"

namespace bp {

/// The value in f32 at least, for work that would overflow or lose its digits in 16 bits.
inline ValueId widened(Builder& builder, ValueId value) {
  return contains(kHalves, builder.dtype(value)) ? builder.cast(value, DType::f32) : value;
}

/// Elementwise ops.
ValueIds decompose_activation(Builder& builder, const Node& node);
/// Softmax, the norms, and global pooling.
ValueIds decompose_norm(Builder& builder, const Node& node);
ValueIds decompose_attention(Builder& builder, const Node& node);
ValueIds decompose_rotary(Builder& builder, const Node& node);

}  // namespace bp
