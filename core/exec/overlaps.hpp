// Finding the tensors that a caller gives for outputs and that share memory with others of the run.
#pragma once

#include "device/tensor.hpp"
#include "graph/model.hpp"

namespace bp {

/// Keeps its storage, so that a repeated run allocates nothing.
class Overlaps {
 public:
  /// Ignores outputs without a buffer. Throws if two outputs are sure to overlap.
  void find(std::span<const Tensor* const> inputs, std::span<Tensor* const> outputs,
            std::span<const Port> output_ports);

  /// Whether an output may share memory with another tensor. A device's buffers are opaque, so
  /// there it may be true in vain.
  bool shared(size_t output) const { return any_ && shared_[output]; }
  bool any() const { return any_; }

 private:
  struct Range {
    const Device* device;
    uintptr_t start;
    uintptr_t end;
    const void* handle;  ///< Ranges are comparable if these are equal. Null in host memory.
    ptrdiff_t output;    ///< -1 for an input.
  };

  void add(const Tensor& tensor, ptrdiff_t output);

  std::vector<Range> ranges_;
  std::vector<bool> shared_;
  bool any_ = false;
};

}  // namespace bp
