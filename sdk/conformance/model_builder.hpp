// Writes small ONNX models as protobuf bytes, for `backplane check` and for tests.
//
//     builder::Graph graph;
//     auto x = graph.input("x", BP_F32, {"batch", 2});
//     auto w = graph.floats({2, 1}, {0.5F, 2.0F});
//     graph.output(graph.op("Softmax", {graph.op("MatMul", {x, w})}, {{"axis", -1}}));
//     std::string bytes = graph.model();
//
// It checks nothing, so it can write invalid models too.
#pragma once

#include <backplane/plugin.h>

#include <cstdint>
#include <initializer_list>
#include <set>
#include <string>
#include <vector>

namespace backplane::builder {

using Ints = std::vector<int64_t>;
using Floats = std::vector<float>;
using Names = std::vector<std::string>;

/// A dimension: a size, a name, or -1 for one that has neither.
struct Dim {
  Dim(int size) : size(size) {}
  Dim(int64_t size) : size(size) {}
  Dim(const char* name) : name(name) {}

  int64_t size = -1;
  std::string name;
};

/// A tensor's elements, in ONNX's packing.
struct Constant {
  bp_dtype dtype = BP_F32;
  Ints shape;
  std::string bytes;
};

class Graph;

/// `{"axis", 1}`, `{"alpha", 0.5}`, `{"mode", "edge"}`, `{"pads", {1, 1}}`, `{"body", graph}`.
/// Spell out other lists: `{"scales", Floats{2, 2}}`.
class Attribute {
 public:
  Attribute(const std::string& name, int value);
  Attribute(const std::string& name, int64_t value);
  Attribute(const std::string& name, double value);
  Attribute(const std::string& name, const char* value);
  Attribute(const std::string& name, std::initializer_list<int64_t> values);
  Attribute(const std::string& name, const Ints& values);
  Attribute(const std::string& name, const Floats& values);
  Attribute(const std::string& name, const Names& values);
  Attribute(const std::string& name, const Constant& value);
  Attribute(const std::string& name, const Graph& value);

  /// The AttributeProto.
  const std::string& bytes() const { return bytes_; }

 private:
  Attribute(const std::string& name, int type, const std::string& fields);

  std::string bytes_;
};

using Attributes = std::vector<Attribute>;

/// A main graph or a subgraph. Values are names; "" is an optional input or output left out.
class Graph {
 public:
  /// Names that the graph makes up start with `prefix`. Give each subgraph its own.
  explicit Graph(std::string prefix = "");

  std::string input(const std::string& name, bp_dtype dtype, const std::vector<Dim>& shape);
  /// An output with no declared type.
  void output(const std::string& name);
  void output(const std::string& name, bp_dtype dtype, const std::vector<Dim>& shape);

  /// An initializer. An empty `name` is made up.
  std::string constant(const Constant& value, const std::string& name = "");
  std::string floats(const Ints& shape, const Floats& values, const std::string& name = "");
  std::string ints(const Ints& shape, const Ints& values, const std::string& name = "");
  /// A 1-D i64 initializer, such as `axes`.
  std::string ints(const Ints& values);

  /// Adds a node with one output. The node and that output are both called `name`, or else "Op_N".
  /// A custom op is "domain::Op".
  std::string op(const std::string& op, const Names& inputs, const Attributes& attributes = {},
                 const std::string& name = "");
  /// Adds a node with these outputs, and returns them.
  Names node(const std::string& op, const Names& inputs, const Names& outputs,
             const Attributes& attributes = {}, const std::string& name = "");

  /// The GraphProto.
  std::string bytes() const;
  /// The ModelProto, which imports each custom domain at version 1.
  std::string model(int opset = BP_OPSET) const;

 private:
  std::string fresh(const std::string& stem);

  std::string prefix_;
  std::string fields_;
  std::set<std::string> domains_;
  int names_made_ = 0;
};

}  // namespace backplane::builder
