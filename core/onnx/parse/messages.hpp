// The messages of onnx.proto, as far as we use them. Their text points into the source.
#pragma once

#include <map>
#include <optional>

#include "graph/model.hpp"
#include "onnx/parse/tensor_proto.hpp"

namespace bp::onnx {

struct GraphProto;
using Names = std::vector<std::string_view>;

struct Dimension {
  int64_t extent = -1;  ///< Negative unless the file gives a number.
  std::string_view name;
};

struct TypeProto {
  int64_t element = 0;  ///< ONNX's number; 0 if the file does not say.
  bool sequence = false;
  bool optional = false;
  std::string_view foreign;  ///< "a map" and the like, for what a graph of ours cannot hold.
  std::optional<std::vector<Dimension>> shape;
};

struct ValueInfo {
  std::string_view name;
  TypeProto type;
};

struct AttributeProto {
  std::string_view name;
  std::string_view reference;  ///< An attribute of the enclosing function, which stands in.
  /// A type is given as three numbers: its element type, and whether it is a sequence, or optional.
  Attribute value;
  std::shared_ptr<const GraphProto> graph;
  int64_t foreign_type = 0;  ///< The element type of a tensor that we cannot hold.
  bool unsupported = false;  ///< A list of tensors, graphs or types.
};

struct NodeProto {
  std::string_view name, op, overload;
  std::string_view domain;  ///< Empty for ONNX's own.
  Names inputs, outputs;    ///< An empty name is an operand left out.
  std::vector<AttributeProto> attributes;
};

struct GraphProto {
  std::string_view name, description;
  std::vector<NodeProto> nodes;  ///< In the file's order.
  std::vector<TensorProto> initializers;
  std::vector<ValueInfo> inputs, outputs, value_info;
  std::vector<size_t> order;  ///< Indices of the nodes, each after those that it reads.
  Names outer_names;          ///< What it and its bodies read from enclosing graphs.
};

/// The version of each domain.
using Opsets = std::map<std::string_view, int64_t>;

struct FunctionProto {
  std::string_view name, domain, overload;
  GraphProto graph;
  std::vector<AttributeProto> defaults;
  Opsets opsets;
};

struct ModelProto {
  Source source;  ///< Keeps the text alive.
  int64_t ir_version = 0;
  std::shared_ptr<const Metadata> metadata;
  GraphProto graph;
  Opsets opsets;
  std::vector<FunctionProto> functions;
};

/// "" for both of the names of ONNX's own domain.
inline std::string_view domain_name(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

ModelProto parse_model_proto(const Source& source);

/// Sets `order` and `outer_names`, which its bodies must have already. Keeps the file's order if
/// that is valid, and throws for a cycle or a name that is defined twice.
void order_nodes(GraphProto& graph);

}  // namespace bp::onnx
