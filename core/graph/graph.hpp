// The graph that every stage between the file and the schedule works on.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/constant.hpp"
#include "graph/dim.hpp"

namespace bp {

struct Graph;
struct OpDef;

/// An index into Graph::values.
using ValueId = int32_t;
/// An optional input or output that was left out.
constexpr ValueId kAbsent = -1;

/// What is known of a value before it is computed.
struct Facts {
  DType dtype = DType::unknown;  ///< Of the elements, for a sequence too.
  bool sequence = false;
  bool optional = false;
  std::optional<Dims> shape;                 ///< Absent while the rank is unknown.
  std::optional<Dims> ints;                  ///< The elements of a small integer or bool tensor.
  std::optional<std::vector<double>> reals;  ///< The elements of a small float tensor.

  /// -1 if unknown.
  int rank() const { return shape ? static_cast<int>(shape->size()) : -1; }
  /// The shape, if every dimension is a constant.
  std::optional<Shape> fixed_shape() const;
  /// Whether the core itself knows the elements, once it knows the shapes of the graph's inputs.
  bool evaluated() const { return ints || reals; }
};

Facts tensor_facts(DType dtype, std::span<const int64_t> shape);
/// Also holds the elements, however many, if the dtype is one of kFloats, kIntegers or bool.
Facts tensor_facts(DType dtype, std::span<const int64_t> shape, const void* bytes);

struct Value {
  std::string name;
  Facts facts;
  ConstantPtr data;       ///< Set for a stored constant, which no node produces.
  bool constant = false;  ///< Stored, or computed from constants alone.
};

/// A single number or string is a list of one.
using Attribute =
    std::variant<std::vector<int64_t>, std::vector<float>, std::vector<std::string>, ConstantPtr>;

/// One op, in the form that BP_OPSET gives it, with ONNX's constant attribute defaults filled in.
struct Node {
  std::string name;            ///< Never empty. A rewrite derives new names from the old ones.
  std::string op;              ///< "domain::Op" for a custom op.
  const OpDef* def = nullptr;  ///< Null for a custom op.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  std::map<std::string, Attribute, std::less<>> attributes;
  /// If has two bodies (then, else) and Loop has one. Bodies never refer to outer values: the
  /// node's last `captures` inputs are passed on as the last inputs of every body.
  std::vector<Graph> bodies;
  size_t captures = 0;
  /// The nodes of the file whose work this one does, as indices into Model::nodes.
  std::vector<int32_t> origins;
  bool channels_last = false;  ///< Input 0 and output 0 have their channels last.
  bool decomposed = false;     ///< One part of an op that its device lacks.
  bool tf32 = false;           ///< Its f32 products may round their factors to TF32.

  /// kAbsent past the end.
  ValueId input(size_t i) const { return i < inputs.size() ? inputs[i] : kAbsent; }
  ValueId output(size_t i) const { return i < outputs.size() ? outputs[i] : kAbsent; }
  bool has(std::string_view attribute) const { return attributes.contains(attribute); }
  /// The lists are empty if the attribute is absent or of another kind.
  std::span<const int64_t> get_ints(std::string_view attribute) const;
  std::span<const float> get_floats(std::string_view attribute) const;
  int64_t get_int(std::string_view attribute, int64_t absent = 0) const;
  float get_float(std::string_view attribute, float absent = 0) const;
  std::string_view get_string(std::string_view attribute, std::string_view absent = "") const;
};

struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;  ///< Each after the nodes that it reads.
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;  ///< Any values: also inputs, constants, or one value twice.

  Value& operator[](ValueId id) { return values[static_cast<size_t>(id)]; }
  const Value& operator[](ValueId id) const { return values[static_cast<size_t>(id)]; }
  /// Both may move the values, so hold no reference to one across them.
  ValueId add_value(std::string name, Facts facts = {});
  /// Fills in the facts, with the elements if the constant is small and readable.
  ValueId add_constant(std::string name, ConstantPtr data);
};

/// Who makes and who reads each value, by node index. Stale once the graph changes.
struct Uses {
  explicit Uses(const Graph& graph);

  std::vector<int32_t> producer;              ///< -1 for inputs and stored constants.
  std::vector<std::vector<int32_t>> readers;  ///< In order; once for each time a node reads it.
  std::vector<bool> is_output;
};

}  // namespace bp
