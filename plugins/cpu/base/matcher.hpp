// An index of a graph, for finding the nodes of a fused kernel.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/machine.hpp"

namespace backplane::cpu {

/// Nodes found so far, and the value that the last of them makes.
struct Chain {
  std::vector<int32_t> nodes;
  bp::Value end;
};

/// A chain with one more node.
struct Step {
  Chain chain;  ///< Ends at output 0 of `node`.
  bp::Node node;
  size_t slot;  ///< The input of `node` that the chain enters.

  /// The other operand of a binary op.
  bp::Value other() const { return node.input(1 - slot); }
};

/// Whether the node is Reshape or one of its kin, which leave the elements where they are.
bool is_view(bp::Node node);

/// Works on the graph of `group` and equally on a group's own graph in `prepare`, so one function
/// can both find a pattern and read it back.
class Matcher {
 public:
  explicit Matcher(const bp::Call& call);

  const bp::Call& call() const { return call_; }
  int32_t num_nodes() const { return static_cast<int32_t>(taken_.size()); }
  bp::Node node(int32_t index) const { return call_.node(index); }
  /// Whether no earlier proposal has it. A foldable node is always free.
  bool is_free(int32_t node) const { return !taken_[node]; }
  /// Whether the node is free and is this ONNX op. False for -1.
  bool is(int32_t node, std::string_view op) const;
  /// -1 for a value that comes from outside, or was left out.
  int32_t producer(bp::Value value) const { return value ? producers_[value.index()] : -1; }
  /// In order, each once.
  const std::vector<int32_t>& readers(bp::Value value) const { return readers_[value.index()]; }
  /// The one free node that reads the value; -1 if anything else needs it too.
  int32_t sole_reader(bp::Value value) const;
  /// The value of an f32 constant with one element.
  std::optional<float> scalar(bp::Value value) const;
  /// The same, for a constant in either of the dtypes that activations have: f32 or bf16.
  std::optional<float> activation_scalar(bp::Value value) const;

  /// A chain of just this node.
  Chain start(int32_t node) const { return {{node}, this->node(node).output(0)}; }
  /// The chain and the sole reader of its end, if that is `op`; any op if `op` is empty. Views on
  /// the way join the chain, so the shape may change.
  std::optional<Step> step(const Chain& chain, std::string_view op = {}) const;

  /// Offers the nodes as one kernel, and keeps them from later proposals.
  template <class Kernel>
  void propose(std::vector<int32_t> nodes) {
    take(nodes);
    call_.propose<Kernel>(nodes);
  }

 private:
  /// Also sorts the list and drops its repeats.
  void take(std::vector<int32_t>& nodes);

  const bp::Call& call_;
  std::vector<int32_t> producers_;
  std::vector<std::vector<int32_t>> readers_;
  std::vector<bool> taken_;
};

}  // namespace backplane::cpu
