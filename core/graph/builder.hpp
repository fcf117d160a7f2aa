// Adding nodes to a graph, for the importer, the rewrites and the decompositions.
#pragma once

#include <initializer_list>

#include "graph/graph.hpp"

namespace bp {

/// An attribute of a new node.
struct Setting {
  template <std::integral Number>
  Setting(const char* key, Number number) : Setting(key, Shape{static_cast<int64_t>(number)}) {}
  Setting(const char* key, float number);
  Setting(const char* key, Shape numbers);
  Setting(const char* key, const char* text);
  Setting(const char* key, ConstantPtr tensor);

  const char* name;
  Attribute value;
};

using Settings = std::initializer_list<Setting>;
using ValueIds = std::vector<ValueId>;

/// A node for Builder::add, which names it if `name` is empty.
Node make_node(std::string_view op, ValueIds inputs, size_t outputs = 1, std::string name = "");
void set(Node& node, const Setting& setting);

/// A subclass says where the nodes go. Adding a node or a constant may move the graph's values, so
/// the queries but `facts` return copies.
class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  Graph& graph() const { return graph_; }
  virtual const Facts& facts(ValueId value) const { return graph_[value].facts; }
  DType dtype(ValueId value) const { return facts(value).dtype; }
  /// -1 if unknown.
  int rank(ValueId value) const { return facts(value).rank(); }
  /// Empty if the rank is unknown.
  Dims dims(ValueId value) const;
  /// Whether both shapes are known, and equal whatever their symbols stand for.
  bool same_shape(ValueId a, ValueId b) const;
  /// The only element of a value, if it is a known number.
  std::optional<double> number(ValueId value) const;
  /// The elements of an integer value, if all are known numbers.
  std::optional<Shape> numbers(ValueId value) const;

  /// Adds a node, whose outputs need only tell the wanted from the absent, and gives their values.
  ValueIds add(Node node, Settings settings = {});
  /// Adds a node, and gives its output.
  ValueId op(std::string_view name, ValueIds inputs, Settings settings = {});
  /// The same, for `count` outputs.
  ValueIds ops(size_t count, std::string_view name, ValueIds inputs, Settings settings = {});
  /// Adds a node like `node`, with its name and attributes, that reads other inputs.
  ValueIds copy(const Node& node, ValueIds inputs, Settings changes = {});

  virtual ValueId constant(ConstantPtr data);
  ValueId scalar(DType dtype, double value);
  /// A scalar of the dtype of `like`, which need not be known yet.
  ValueId scalar_like(double value, ValueId like);
  /// An i64 scalar.
  ValueId index(int64_t value);
  /// A list of i64.
  ValueId list(const Shape& elements);
  ValueId filled(ValueId shape, DType dtype, double value);
  /// Adds nothing if the value has that dtype.
  ValueId cast(ValueId value, DType to);
  /// `value` itself if `term` is absent.
  ValueId plus(ValueId value, ValueId term);
  ValueId slice(ValueId value, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
  ValueId unsqueeze(ValueId value, const Shape& axes);
  /// Adds nothing for a single part.
  ValueId concatenate(ValueIds parts, int64_t axis = 0);
  /// `extents` are lists, which are joined to give the shape. A zero in them means zero.
  ValueId reshape_to(ValueId value, ValueIds extents);
  /// The extent of one axis, as a list of one.
  ValueId extent(ValueId value, int64_t axis);
  /// 0, 1, ... up to an i64 scalar.
  ValueId range(ValueId end);

 protected:
  /// Names a node that has no name, gives it new values for its outputs, and completes it.
  virtual void declare(Node& node);
  /// Takes a declared node, whose outputs have no facts yet, and gives the outputs to use.
  virtual ValueIds place(Node node) = 0;

  /// What the names of new nodes and values start with.
  std::string stem_;

 private:
  Graph& graph_;
};

/// An axis counted from the front.
inline int64_t from_front(int64_t axis, int64_t rank) { return axis < 0 ? axis + rank : axis; }
/// first, first + 1, ..., end - 1.
Shape axis_range(int64_t first, int64_t end);
bool is_one_of(std::string_view op, std::initializer_list<std::string_view> ops);

}  // namespace bp
