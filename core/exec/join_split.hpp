// Joining and splitting tensors for control nodes. The results are in host memory.
#pragma once

#include "exec/streams.hpp"

namespace bp {

/// Along an existing axis or, with `stack`, a new one. There must be at least one item.
Tensor join_tensors(std::span<const Tensor> items, int64_t axis, bool stack, Streams& streams);

/// ONNX's SplitToSequence. `split` may be null.
std::vector<Tensor> split_tensor(const Tensor& whole, const Tensor* split, int64_t axis,
                                 bool keep_axis, Streams& streams);

}  // namespace bp
