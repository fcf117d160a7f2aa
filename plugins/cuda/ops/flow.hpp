// Who makes and who reads each value of a graph. Grouping uses it to find patterns, and a group's
// kernel uses it again to find the same pattern among its own nodes.
#pragma once

#include <backplane/plugin.hpp>
#include <vector>

#include "kernels/params.hpp"

namespace bp_cuda {

namespace bp = backplane::plugin;

/// What follows a matrix product or a convolution, and can run as its epilogue. Values are
/// indices into the graph, or -1.
struct Chain {
  std::vector<int32_t> nodes;
  int32_t bias = -1;
  int32_t residual = -1;
  Activation activation = Activation::none;
  int32_t result = -1;
};

class Flow {
 public:
  explicit Flow(const bp::Call& call);

  const bp::Call& call() const { return call_; }
  bp::Node node(int32_t index) const { return call_.node(static_cast<size_t>(index)); }
  /// The node that makes a value; -1 if it is outside the graph, or taken.
  int32_t maker(bp::Value value) const;
  const std::vector<int32_t>& readers(bp::Value value) const { return readers_[value.index()]; }
  /// The node that reads a value, if nothing else does and it is not taken; otherwise -1.
  int32_t sole_reader(bp::Value value) const;
  /// Follows sole readers that only reshape, adds them to `nodes`, and gives their last result.
  bp::Value past_views(bp::Value value, std::vector<int32_t>& nodes) const;
  /// The reverse: the value that `value` is a view of.
  bp::Value before_views(bp::Value value, std::vector<int32_t>& nodes) const;
  /// Whether it is constant, or will be once the core has folded its maker.
  bool is_weight(bp::Value value) const;
  /// In `prepare`: the kernel has a copy of the constant, which may be dropped unless another of
  /// its operands is the same value.
  void packed(bp::Value value) const;

  /// The chain of one node and nothing more.
  Chain start(int32_t head) const;
  /// Each of these lengthens the chain if what comes next fits.
  void take_bias(Chain& chain, int64_t columns) const;
  void take_residual(Chain& chain) const;
  void take_activation(Chain& chain) const;
  /// In `specialize`: refuses if an Add of the chain turns out to broadcast.
  static void require_same_sizes(const bp::Call& call, const Chain& chain);

  bool taken(int32_t node) const { return taken_[node]; }
  /// Offers the nodes as one kernel, unless there is only one.
  template <class Kernel>
  void propose(std::vector<int32_t> nodes) {
    if (take(nodes)) call_.propose<Kernel>(nodes);
  }

 private:
  /// The next node of a chain, and the value that enters it.
  struct Step {
    std::vector<int32_t> views;
    bp::Value value;
    int32_t node;
  };

  Step next(const Chain& chain) const;
  bp::Value other_addend(const Step& step) const;
  void append(Chain& chain, const Step& step) const;
  bool take(std::vector<int32_t>& nodes);

  const bp::Call& call_;
  std::vector<int32_t> makers_;
  std::vector<std::vector<int32_t>> readers_;
  std::vector<bool> taken_;
};

/// Whether two shapes agree as far as they are known.
bool same_shape(bp::Value a, bp::Value b);
/// Whether the shape is [columns], perhaps with ones in front.
bool is_row(bp::Value value, int64_t columns);

}  // namespace bp_cuda
