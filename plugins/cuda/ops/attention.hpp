// What Attention and GroupQueryAttention share: views of heads, and the choice of a kernel.
#pragma once

#include "ops/layout.hpp"

namespace bp_cuda {

/// The longest sequence that the kernels take.
constexpr int64_t kLongestSequence = INT32_MAX / 4;

/// These refuse what is beyond the kernels.
int sequence_length(int64_t count);
void require_head_size(int64_t size);

/// In each, `shape` is [batch, head, position, size].
Heads dense_heads(void* data, const Shape& shape);
/// A tensor of the graph, of rank 3 or 4. A KV cache with spare room comes with strides.
Heads heads_of(bp::Value value, const Shape& shape);
/// Whether every row of every head starts on a multiple of `elements`.
bool rows_aligned(std::initializer_list<Heads> all, int64_t elements, int width);

void launch_attention(Stream& stream, AttentionParams& p, int64_t batch, int width);

}  // namespace bp_cuda
