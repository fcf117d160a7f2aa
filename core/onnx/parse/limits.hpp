// What a model file may hold. docs/models.md states the same numbers.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/error.hpp"

namespace bp::onnx {

/// Counting those of bodies, and those of a function once for each call.
constexpr size_t kMaxNodes = 1'000'000;
/// Operands, attributes, their elements, tensors and declarations, counted like the nodes.
constexpr size_t kMaxItems = 16'000'000;
/// Bodies and function calls inside each other.
constexpr size_t kMaxNesting = 64;

/// Going over a limit ends the reading at once, where other refusals are gathered.
class OverLimit : public Error {
 public:
  OverLimit(size_t limit, std::string_view what)
      : Error(BP_UNSUPPORTED, concat("the model is over the limit of ", limit, " ", what)) {}
};

/// Counts towards the limits, so that a small file cannot ask for unbounded work.
class Quota {
 public:
  explicit Quota(size_t file_bytes = 0) : free_values_(file_bytes) {}

  void add_nodes(size_t count) {
    nodes_ += count;
    if (nodes_ > kMaxNodes) throw OverLimit(kMaxNodes, "nodes");
  }
  void add_items(size_t count) {
    items_ += count;
    if (items_ > kMaxItems) throw OverLimit(kMaxItems, "operands, attributes and declarations");
  }
  /// Long text counts as an item for each 32 bytes.
  void add_text(std::string_view text) { add_items(1 + (text.size() / 32)); }
  /// The values in attributes' lists are free while the file has a byte for each, since a forest
  /// has tens of millions. Only a function's calls can make more of them than that.
  void add_values(size_t count) {
    const size_t free = std::min(count, free_values_);
    free_values_ -= free;
    add_items(count - free);
  }
  /// A string takes the memory of four numbers.
  void add_value(std::string_view text) { add_values(4 + (text.size() / 32)); }

 private:
  size_t free_values_;
  size_t nodes_ = 0;
  size_t items_ = 0;
};

inline void check_nesting(size_t depth) {
  if (depth > kMaxNesting) throw OverLimit(kMaxNesting, "nested bodies and function calls");
}

}  // namespace bp::onnx
