// A copy of one of the host's graphs, which outlives the call that showed it.
#pragma once

#include <optional>
#include <unordered_map>

#include "ort_provider/host.hpp"

namespace backplane::ort {

using Names = std::vector<std::string>;

struct Value {
  bp_dtype dtype = 0;  ///< Of the elements. 0 for what Backplane cannot hold: strings, maps.
  bool sequence = false;
  bool optional = false;
  std::optional<Shape> shape;  ///< -1 for a dimension that may vary.
  Names dim_names;
  Tensor constant;        ///< The host's own memory, until someone replaces it with a copy.
  bool external = false;  ///< The constant is in a file, which the host has mapped for this call.

  bool is_tensor() const { return !sequence && !optional; }
};

struct Attribute {
  std::string name;
  OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
  std::vector<int64_t> ints;
  std::vector<float> floats;
  Names strings;
  Tensor tensor;
};

struct Graph;

struct Node {
  const OrtNode* source = nullptr;  ///< Valid only during the host's call.
  std::string name;
  std::string domain;
  std::string op;
  Names inputs;   ///< "" for one left out.
  Names outputs;  ///< Likewise.
  Names reads;    ///< The inputs that are there, and the outer values that its bodies read.
  std::vector<Attribute> attributes;
  Names body_names;
  std::vector<Graph> bodies;
  std::string obstacle;  ///< Why Backplane cannot take the node, if reading it showed that.
};

struct Graph {
  int32_t opset = 0;
  Names inputs;
  Names outputs;
  std::vector<Node> nodes;  ///< Each after those that it reads.
  /// All that the above name. In a body, only its own initializers are constants.
  std::unordered_map<std::string, Value> values;
};

Graph read_graph(const Host& host, const OrtGraph* source);
/// The If, Loop or Scan that holds `body`, as a graph of one node. Nothing for a main graph.
std::optional<Graph> read_parent(const Host& host, const OrtGraph* body);
/// The names of values, with "" for one left out.
Names read_names(const Host& host, const std::vector<const OrtValueInfo*>& values);

/// Shares the memory of the host's tensor.
Tensor borrow(const Host& host, const OrtValue* value);
Tensor copy_of(const Tensor& tensor);

}  // namespace backplane::ort
