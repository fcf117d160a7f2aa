// The reshaping that the decompositions of the attention ops share.
#pragma once

#include "graph/rewrites/decompositions.hpp"

namespace bp {

inline ValueId swap_heads(Builder& builder, ValueId value) {
  return builder.op("Transpose", {value}, {{"perm", Shape{0, 2, 1, 3}}});
}

/// [batch, length, heads * size] as [batch, length, heads, size].
inline ValueId split_heads(Builder& builder, ValueId value, int64_t heads) {
  const ValueId count = builder.list({heads});
  const ValueId size = builder.op("Div", {builder.extent(value, 2), count});
  return builder.reshape_to(value,
                            {builder.extent(value, 0), builder.extent(value, 1), count, size});
}

inline ValueId merge_heads(Builder& builder, ValueId value) {
  const ValueId width = builder.op("Mul", {builder.extent(value, 2), builder.extent(value, 3)});
  return builder.reshape_to(value, {builder.extent(value, 0), builder.extent(value, 1), width});
}

/// 0, 1, ... along an axis of the value.
inline ValueId positions(Builder& builder, ValueId value, int64_t axis) {
  const ValueId count = builder.op("Squeeze", {builder.extent(value, axis)});
  return builder.range(count);
}

}  // namespace bp
