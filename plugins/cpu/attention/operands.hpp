// Where the heads and the masks of an attention op lie.
#pragma once

#include <algorithm>

#include "matmul/panels.hpp"

namespace backplane::cpu {

/// A tensor as [batch, head, token, size], whichever form it is stored in.
struct Heads {
  Matrix first;
  size_t count = 0;
  size_t batch_stride = 0;
  size_t head_stride = 0;

  Heads() = default;
  Heads(void* data, DType dtype, size_t heads, size_t tokens, size_t size)
      : first(Matrix::dense(data, dtype, tokens, size)),
        count(heads),
        batch_stride(heads * tokens * size),
        head_stride(tokens * size) {}
  Heads(bp::Value value, size_t heads)
      : Heads(value.data(), value.dtype(), heads, value.dim(-2),
              value.dim(-1) / (value.rank() == 3 ? heads : 1)) {
    if (value.rank() == 3) {
      head_stride = first.columns;
      first.row_stride = value.dim(-1);
    } else if (const int64_t* strides = value.raw().strides) {
      batch_stride = strides[0];
      head_stride = strides[1];
      first.row_stride = strides[2];
    }
  }

  /// `index` counts heads through the whole batch.
  Matrix at(size_t index) const {
    Matrix matrix = first;
    const size_t offset = (index / count * batch_stride) + (index % count * head_stride);
    matrix.data = static_cast<const char*>(first.data) + (offset * bp::bits(first.dtype) / 8);
    return matrix;
  }
};

/// One head's part of a mask that broadcasts to [batch, heads, queries, keys], from a query on.
/// It has no data if the mask is absent.
inline Matrix mask_of(bp::Value mask, size_t batch, size_t head, size_t query) {
  if (!mask) return {};
  const auto extent = [&](int64_t axis) -> size_t { return std::max<int64_t>(mask.dim(axis), 1); };
  const size_t width = extent(-1);
  const size_t plane = (batch % extent(-4) * extent(-3)) + (head % extent(-3));
  const size_t row = (plane * extent(-2)) + (query % extent(-2));
  return {mask.data<char>() + (row * width * bp::bits(mask.dtype()) / 8),
          mask.dtype(),
          extent(-2),
          width,
          extent(-2) > 1 ? width : 0,
          width == 1 ? 0U : 1U};
}

}  // namespace backplane::cpu
