// Adding nodes to a graph, with their facts inferred.
#pragma once

#include <initializer_list>

#include "graph/graph.hpp"

namespace bp {

/// An attribute of a new node.
struct Setting {
  Setting(const char* key, int64_t number);
  Setting(const char* key, float number);
  Setting(const char* key, Shape numbers);
  Setting(const char* key, const char* text);
  Setting(const char* key, ConstantPtr tensor);

  const char* name;
  Attribute value;
};

using Settings = std::initializer_list<Setting>;
using ValueIds = std::vector<ValueId>;

/// Adding a node or a constant may move the graph's values, so the queries return copies.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  Graph& graph() const { return graph_; }
  DType dtype(ValueId value) const { return graph_[value].facts.dtype; }
  /// -1 if unknown.
  int rank(ValueId value) const { return graph_[value].facts.rank(); }
  /// Empty if the rank is unknown.
  Dims dims(ValueId value) const;
  /// Whether both shapes are known, and equal whatever their symbols stand for.
  bool same_shape(ValueId a, ValueId b) const;
  /// The only element of a value, if it is a known number.
  std::optional<double> number(ValueId value) const;
  /// The elements of an integer value, if all are known numbers.
  std::optional<Shape> numbers(ValueId value) const;

  /// Adds a node, and gives its output.
  ValueId op(std::string_view name, ValueIds inputs, Settings settings = {});
  /// The same, for `count` outputs.
  ValueIds ops(size_t count, std::string_view name, ValueIds inputs, Settings settings = {});
  /// Adds a node like `node`, with its name and attributes, that reads other inputs.
  ValueIds copy(const Node& node, ValueIds inputs, Settings changes = {});

  virtual ValueId constant(ConstantPtr data);
  ValueId scalar(DType dtype, double value);
  /// A list of i64.
  ValueId list(const Shape& elements);
  ValueId filled(ValueId shape, DType dtype, double value);
  /// Adds nothing if the value has that dtype.
  ValueId cast(ValueId value, DType to);
  ValueId slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
  /// The extent of one axis, as a list of one.
  ValueId extent(ValueId value, int64_t axis);

 protected:
  /// Takes a complete node whose outputs are new values without facts, and gives the outputs to
  /// use.
  virtual ValueIds place(Node node) = 0;

  /// What the names of new nodes and values start with.
  std::string stem_;

 private:
  ValueIds finish(Node node, Settings settings);

  Graph& graph_;
};

/// An axis counted from the front.
inline int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }
/// first, first + 1, ..., end - 1.
Shape axis_range(int64_t first, int64_t end);
bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops);

}  // namespace bp
