// What a kernel is given: one node whose tensors are all in host memory.
#pragma once

#include <backplane/kit/control.hpp>
#include <cstdint>
#include <functional>
#include <vector>

namespace reference {

using backplane::plugin::DType;
using backplane::plugin::invalid;
using backplane::plugin::Value;

/// A count of elements, or a place among them. Signed, since strides and padding can be negative.
using Index = int64_t;
using Shape = std::vector<Index>;

class Task : public backplane::plugin::Node {
 public:
  using Compute = std::function<void(const Task&)>;

  Task(const backplane::plugin::Call& call, const backplane::plugin::Control& control)
      : Node(call), call_(call), control_(control) {}

  /// Calls the kernel, after clearing the spare bits of packed outputs.
  void run(const Compute& compute) const;
  /// Output `i`, with this shape. False if the node leaves it out.
  Value shaped_output(size_t i, const Shape& shape) const;
  /// The attribute `axis`, counted from the front of input 0.
  Index axis() const;
  bool flag(const char* name) const;
  /// A list attribute, or `count` times `absent`.
  Shape list(const char* name, size_t count = 0, Index absent = 0) const;

  /// Splits [0, count) into ranges and calls `body(begin, end)` for each, in parallel. `cost` is
  /// the work for one index, in elements. With a cost of 1, ranges start on byte boundaries.
  /// Throws if the run is cancelled meanwhile.
  void for_ranges(Index count, Index cost, const std::function<void(Index, Index)>& body) const;

 private:
  const backplane::plugin::Call& call_;
  const backplane::plugin::Control& control_;
};

/// Fails unless `low <= value <= high`. `what` names the value in the message.
void check_range(const char* what, Index value, Index low, Index high);
/// Counts a negative index from the end, and fails if it is outside the extent.
Index wrap_index(const char* what, Index index, Index extent);

}  // namespace reference
