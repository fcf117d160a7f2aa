// Adding to a graph the nodes that stand for one node of the file.
#pragma once

#include <unordered_map>

#include "graph/builder.hpp"
#include "onnx/parse/limits.hpp"

namespace bp::onnx {

/// Hands out node names that are unique in a model.
class NodeNames {
 public:
  /// `wanted`, or if that is taken, `wanted` with a number after it.
  std::string claim(const std::string& wanted);

 private:
  std::unordered_map<std::string, size_t> repeats_;
};

/// A graph under construction: the main one, or a body.
class Draft {
 public:
  Draft() = default;
  /// A body of a node of `outer`. All the node's bodies share `captures`: values of `outer`.
  Draft(Draft& outer, ValueIds& captures);

  Graph graph;

  /// A value of this graph that stands for `value` of `owner`, which is this or an enclosing draft.
  ValueId reach(Draft& owner, ValueId value);
  /// Once all the node's bodies are built: adds the captures to the inputs, and gives up the graph.
  Graph finish_body();
  /// What the nodes so far tell of a value. Only some old and foreign ops need to ask.
  const Facts& facts(ValueId value);

 private:
  ValueId local_for(ValueId outer_value);
  void infer_pending();

  Draft* outer_ = nullptr;
  ValueIds* captures_ = nullptr;
  std::unordered_map<ValueId, ValueId> locals_;  ///< By the outer value.
  size_t captures_inferred_ = 0;
  size_t nodes_inferred_ = 0;
};

/// Builds the nodes for one node of the file. Each is named after it, and has it as its origin.
class Lowerer : public Builder {
 public:
  /// `name` has been claimed already.
  Lowerer(Draft& draft, NodeNames& names, Quota& quota, std::string name, int32_t origin)
      : Builder(draft.graph), draft_(draft), names_(names), quota_(quota), origin_(origin) {
    stem_ = std::move(name);
  }

  /// The same builder, adding to another graph.
  Lowerer in(Draft& draft) const { return {draft, names_, quota_, stem_, origin_}; }

  const Facts& facts(ValueId value) const override { return draft_.facts(value); }
  /// Both throw if it cannot be told before the model runs. `what` names the value.
  int fixed_rank(ValueId value, std::string_view what) const;
  int64_t fixed_extent(ValueId value, int axis, std::string_view what) const;

  ValueId constant(ConstantPtr data) override;
  /// One dimension, as an i64 scalar. Unlike `extent`, this takes an axis that may be out of range.
  ValueId dimension(ValueId x, int64_t axis) {
    return op("Gather", {op("Shape", {x}), index(axis)});
  }

 private:
  void declare(Node& node) override;
  ValueIds place(Node node) override;

  Draft& draft_;
  NodeNames& names_;
  Quota& quota_;
  int32_t origin_;
};

/// Throws unless the node has these inputs.
void require_inputs(const Node& node, std::initializer_list<size_t> positions);

}  // namespace bp::onnx
