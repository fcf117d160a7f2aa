// Adding to a graph the nodes that stand for one node of the file.
#pragma once

#include <initializer_list>
#include <unordered_map>

#include "graph/graph.hpp"
#include "onnx/parse/limits.hpp"

namespace bp::onnx {

using Values = std::vector<ValueId>;
using Ints = std::vector<int64_t>;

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
  Draft(Draft& outer, Values& captures);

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
  Values* captures_ = nullptr;
  std::unordered_map<ValueId, ValueId> locals_;  ///< By the outer value.
  size_t captures_inferred_ = 0;
  size_t nodes_inferred_ = 0;
};

/// An attribute, for Builder::op.
struct Setting {
  template <std::integral Number>
  Setting(const char* key, Number value) : name(key), number(static_cast<int64_t>(value)) {}
  Setting(const char* key, float value) : name(key), real(value) {}
  Setting(const char* key, const char* value) : name(key), text(value) {}
  Setting(const char* key, const Ints& values) : name(key), list(&values) {}

  const char* name;
  int64_t number = 0;
  std::optional<float> real;
  const char* text = nullptr;
  const Ints* list = nullptr;
};

/// Every node that it adds is named after the file's node, and has that node as its origin.
class Builder {
 public:
  /// `name` has been claimed already.
  Builder(Draft& draft, NodeNames& names, Quota& quota, std::string name, int32_t origin)
      : draft_(draft), names_(names), quota_(quota), name_(std::move(name)), origin_(origin) {}

  Graph& graph() { return draft_.graph; }
  /// The same builder, adding to another graph.
  Builder in(Draft& draft) const { return {draft, names_, quota_, name_, origin_}; }

  /// Adds a node in today's form. Its outputs need only tell the wanted from the absent; the
  /// result is their values.
  Values add(Node node);
  /// Adds a node with `count` outputs.
  Values ops(std::string_view op, const Values& inputs, std::initializer_list<Setting> settings,
             size_t count);
  /// Adds a node with one output.
  ValueId op(std::string_view op, std::initializer_list<ValueId> inputs,
             std::initializer_list<Setting> settings = {});

  ValueId constant(ConstantPtr data);
  ValueId ints(std::span<const int64_t> elements);
  ValueId ints(std::initializer_list<int64_t> elements) { return ints(std::span(elements)); }
  /// An i64 scalar.
  ValueId index(int64_t number);
  /// A scalar of the same dtype as `like`.
  ValueId scalar_like(double number, ValueId like);

  ValueId cast(ValueId x, DType to) { return op("Cast", {x}, {{"to", static_cast<int>(to)}}); }
  ValueId unsqueeze(ValueId x, std::initializer_list<int64_t> axes);
  /// One dimension of `x`, as an i64 scalar.
  ValueId extent(ValueId x, int64_t axis);
  /// 0, 1, ... up to an i64 scalar.
  ValueId range(ValueId end) { return op("Range", {index(0), end, index(1)}); }
  /// The product of a list, as a list of one.
  ValueId product(ValueId list) { return op("ReduceProd", {list}); }
  /// A zero in `shape` means zero.
  ValueId reshape(ValueId x, ValueId shape) {
    return op("Reshape", {x, shape}, {{"allowzero", 1}});
  }
  /// `x` itself if `term` is absent.
  ValueId plus(ValueId x, ValueId term) { return term == kAbsent ? x : op("Add", {x, term}); }

  /// Valid until the next value is added.
  const Facts& facts(ValueId value) { return draft_.facts(value); }
  /// Both throw if it cannot be told before the model runs. `what` names the value.
  int rank(ValueId value, std::string_view what);
  int64_t fixed_extent(ValueId value, int axis, std::string_view what);

 private:
  Draft& draft_;
  NodeNames& names_;
  Quota& quota_;
  std::string name_;
  int32_t origin_;
};

void set(Node& node, const Setting& setting);
/// Throws unless the node has these inputs.
void require_inputs(const Node& node, std::initializer_list<size_t> positions);

}  // namespace bp::onnx
