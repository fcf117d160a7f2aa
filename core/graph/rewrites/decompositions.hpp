// Ops as simpler ops. Each gives the node's outputs, or nothing if it cannot say this node.
#pragma once

#include "graph/builder.hpp"

namespace bp {

/// The most inputs of a node that is taken apart, because its parts are searched in turn.
constexpr size_t kMaxTerms = 64;

/// The value in f32 at least, for work that would overflow or lose its digits in 16 bits.
inline ValueId widened(Builder& builder, ValueId value) {
  return contains(kHalves, builder.dtype(value)) ? builder.cast(value, DType::f32) : value;
}

ValueIds decompose_activation(Builder& builder, const Node& node);
ValueIds decompose_softmax(Builder& builder, const Node& node);
ValueIds decompose_layer_norm(Builder& builder, const Node& node);
ValueIds decompose_batch_norm(Builder& builder, const Node& node);
ValueIds decompose_group_norm(Builder& builder, const Node& node);
ValueIds decompose_instance_norm(Builder& builder, const Node& node);
ValueIds decompose_global_pool(Builder& builder, const Node& node);
ValueIds decompose_attention(Builder& builder, const Node& node);
ValueIds decompose_group_query(Builder& builder, const Node& node);
ValueIds decompose_block_gather(Builder& b, const Node& node);
ValueIds decompose_row_quantized(Builder& b, const Node& node);
ValueIds decompose_rotary(Builder& builder, const Node& node);
ValueIds decompose_einsum(Builder& builder, const Node& node);

}  // namespace bp
