// Finds the nodes of a fused kernel. A node is its index in the graph, and -1 is none.
#pragma once

#include <backplane/kit/tensor.hpp>

namespace backplane::plugin {

/// Nodes found so far, and the value that the last of them makes.
struct Chain {
  std::vector<int32_t> nodes;
  Value end;
};

/// A chain with one more node.
struct Step {
  Chain chain;  ///< Ends at output 0 of `node`.
  Node node;
  size_t slot;  ///< The input of `node` that the chain enters.

  /// The other operand of a binary op.
  Value other() const { return node.input(1 - slot); }
};

/// Works on the graph of `group` and equally on a group's own graph in `prepare`, so one function
/// can both find a pattern and read it back. It and its values last only as long as the call.
class Matcher {
 public:
  explicit Matcher(const Call& call)
      : call_(call), values_(call.num_values()), taken_(call.num_nodes()) {
    for (int32_t index = 0; index < num_nodes(); ++index) {
      const Node current = node(index);
      for (size_t i = 0; i < current.num_outputs(); ++i) {
        if (current.output(i)) values_[current.output(i).index()].producer = index;
      }
      for (size_t i = 0; i < current.num_inputs(); ++i) {
        if (!current.input(i)) continue;
        Edges& edges = values_[current.input(i).index()];
        if (edges.uses++ == 0 || edges.readers.back() != index) edges.readers.push_back(index);
      }
    }
  }

  const Call& call() const { return call_; }
  int32_t num_nodes() const { return static_cast<int32_t>(taken_.size()); }
  Node node(int32_t index) const { return call_.node(index); }
  /// Whether it is a node that no earlier proposal has. A foldable node stays free.
  bool is_free(int32_t index) const { return index >= 0 && !taken_[index]; }
  /// Whether the node is free and is this op. A custom op matches only with its domain.
  bool is(int32_t index, std::string_view op, std::string_view domain = "") const {
    return is_free(index) && node(index).op() == op && node(index).raw().domain == domain;
  }
  /// Whether it is a free Reshape or one of its kin, which leave the elements where they are.
  bool is_view(int32_t index) const {
    return is(index, "Reshape") || is(index, "Squeeze") || is(index, "Unsqueeze") ||
           is(index, "Flatten") || is(index, "Identity");
  }

  /// -1 for a value that comes from outside, or was left out.
  int32_t producer(Value value) const { return value ? values_[value.index()].producer : -1; }
  /// In order, each once.
  const std::vector<int32_t>& readers(Value value) const { return values_[value.index()].readers; }
  /// The free node that reads the value once. -1 if anything else needs it, here or outside.
  int32_t sole_reader(Value value) const {
    if (!value || value.is_output() || values_[value.index()].uses != 1) return -1;
    return is_free(readers(value)[0]) ? readers(value)[0] : -1;
  }
  /// The one element of an f32, f16 or bf16 constant.
  std::optional<float> scalar(Value value) const {
    if (!is_single(value) || !kFloatDTypes.contains(value.dtype())) return std::nullopt;
    const void* element = call_.constant(value);
    return element == nullptr ? std::nullopt : std::optional(to_float(value.dtype(), element));
  }

  /// A chain of just this node.
  Chain start(int32_t index) const { return {{index}, node(index).output(0)}; }
  /// The chain and the views that alone read its end.
  Chain past_views(Chain chain) const {
    for (int32_t view = 0; is_view(view = sole_reader(chain.end));) {
      if (node(view).input(0) != chain.end) break;
      chain.nodes.push_back(view);
      chain.end = node(view).output(0);
    }
    return chain;
  }
  /// The chain and the sole reader of its end, if that is `op`; any standard op if `op` is empty.
  /// Views on the way join the chain, so the shape may change.
  std::optional<Step> step(const Chain& chain, std::string_view op = "",
                           std::string_view domain = "") const {
    Chain longer = past_views(chain);
    const int32_t index = sole_reader(longer.end);
    if (index < 0 || !is(index, op.empty() ? node(index).op() : op, domain)) return std::nullopt;
    size_t slot = 0;
    while (node(index).input(slot) != longer.end) ++slot;
    longer.nodes.push_back(index);
    longer.end = node(index).output(0);
    return Step{std::move(longer), node(index), slot};
  }
  /// The step to an Add of a tensor of the same shape, as `same_shape` has it.
  std::optional<Step> residual(const Chain& chain) const {
    auto add = step(chain, "Add");
    return add && same_shape(add->node.input(0), add->node.input(1)) ? add : std::nullopt;
  }

  /// The value that this one is a view of, through views that nothing else needs. Adds them.
  Value before_views(Value value, std::vector<int32_t>& nodes) const {
    for (; sole_reader(value) >= 0 && is_view(producer(value));
         value = node(nodes.back()).input(0)) {
      nodes.push_back(producer(value));
    }
    return value;
  }
  /// The constant that a foldable Cast, which is added, makes the value from. Otherwise the value.
  Value before_cast(Value value, std::vector<int32_t>& nodes) const {
    if (!is(producer(value), "Cast") || !node(producer(value)).foldable()) return value;
    const Value source = node(producer(value)).input(0);
    if (!is_fixed(source) || !kFloatDTypes.contains(source.dtype())) return value;
    nodes.push_back(producer(value));
    return source;
  }

  /// In `group`: offers the nodes, in any order, as one kernel, and keeps them from later matches.
  template <class Kernel>
  void propose(std::vector<int32_t> nodes) {
    std::sort(nodes.begin(), nodes.end());
    nodes.erase(std::unique(nodes.begin(), nodes.end()), nodes.end());
    for (const int32_t index : nodes) taken_[index] = !node(index).foldable();
    call_.propose<Kernel>(nodes);
  }
  /// In `prepare`: Call::packed, unless the constant is another operand of the kernel too.
  void packed(Value value) const {
    if (values_[value.index()].uses == 1) call_.packed(value);
  }

 private:
  struct Edges {
    int32_t producer = -1;
    int32_t uses = 0;
    std::vector<int32_t> readers;
  };

  const Call& call_;
  std::vector<Edges> values_;
  std::vector<bool> taken_;
};

}  // namespace backplane::plugin
