// A value that lives outside the arena: an input, an output, or one that passes between segments.
#pragma once

#include <optional>

#include "exec/sequence.hpp"
#include "graph/graph.hpp"

namespace bp {

struct Slot {
  Tensor tensor;
  /// Empty, meaning dense, unless the tensor is carried state with room to grow.
  Shape strides;
  /// The items, if the value is a sequence. An optional with no value has neither these nor a
  /// buffer.
  std::optional<Sequence> sequence;
  /// Whether this run made the buffer, so that the caller may have it.
  bool fresh = false;
  /// Whether it is the context's own carried state, to which a kernel may append.
  bool writable = false;

  bool has_value() const { return tensor.buffer || sequence; }
  /// Keeps the vectors' storage, so that the next run allocates nothing.
  void clear() {
    tensor.buffer.reset();
    tensor.device.reset();
    strides.clear();
    sequence.reset();
    fresh = writable = false;
  }
};

/// What the caller wants of one output of the main graph. Lists of these are sorted by value.
struct Destination {
  ValueId value = kAbsent;
  const Tensor* tensor = nullptr;  ///< Write it straight here, if that is possible.
  ValueId carried_to = kAbsent;    ///< It becomes this input of the next run.
};

}  // namespace bp
