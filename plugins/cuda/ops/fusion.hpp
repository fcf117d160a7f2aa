// What follows a matrix product or a convolution, and can run as its epilogue.
#pragma once

#include "kernels/params.hpp"
#include "ops/families.hpp"

namespace bp_cuda {

/// Values are indices into the graph, or -1, so that prepared state can keep it.
struct Fusion {
  Fusion() = default;
  /// Of one node and nothing more.
  Fusion(const Matcher& matcher, int32_t head)
      : nodes{head}, result(matcher.node(head).output(0).index()) {}

  /// Each of these adds what comes next, if it fits.
  void take_bias(const Matcher& matcher, int64_t columns);
  void take_residual(const Matcher& matcher);
  void take_activation(const Matcher& matcher);
  /// In `specialize`: refuses if an Add turns out to broadcast.
  void require_same_sizes(const bp::Call& call) const;

  std::vector<int32_t> nodes;
  int32_t bias = -1, residual = -1, result = -1;
  Activation activation = Activation::none;

 private:
  bp::Chain chain(const Matcher& matcher) const { return {nodes, matcher.call().value(result)}; }
  void take(const bp::Step& step);
};

/// Whether the shape is [columns], perhaps with ones in front.
inline bool is_row(bp::Value value, int64_t columns) {
  return columns > 0 && value.dim(-1) == columns && is_known(value) &&
         value.size() == static_cast<size_t>(columns);
}

/// Offers the nodes as one kernel, unless there is only one.
template <class Kernel>
void propose(Matcher& matcher, std::vector<int32_t> nodes) {
  if (nodes.size() > 1) matcher.propose<Kernel>(std::move(nodes));
}

}  // namespace bp_cuda
