#include "model_builder.hpp"

#include <bit>
#include <utility>

namespace backplane::builder {
namespace {

// The numbers of onnx.proto.
constexpr int kIrVersion = 10;
enum ModelField { kModelIrVersion = 1, kModelGraph = 7, kModelOpsetImport = 8 };
enum OpsetField { kOpsetDomain = 1, kOpsetVersion = 2 };
enum GraphField { kGraphNode = 1, kGraphName = 2, kInitializer = 5, kInput = 11, kOutput = 12 };
enum NodeField { kNodeInput = 1, kNodeOutput, kNodeName, kNodeOp, kNodeAttribute, kNodeDomain = 7 };
enum TensorField { kTensorDims = 1, kTensorDtype = 2, kTensorName = 8, kTensorRawData = 9 };
enum ValueField { kValueName = 1, kValueType = 2 };
enum TypeField { kTypeTensor = 1, kTypeDtype = 1, kTypeShape = 2 };
enum ShapeField { kShapeDim = 1, kDimValue = 1, kDimParam = 2 };
enum AttributeField { kName = 1, kF, kI, kS, kT, kG, kFloats, kInts, kStrings, kType = 20 };
enum AttributeType {
  kIsFloat = 1,
  kIsInt,
  kIsString,
  kIsTensor,
  kIsGraph,
  kIsFloats,
  kIsInts,
  kIsStrings
};
enum WireType { kVarint = 0, kDelimited = 2, kFixed32 = 5 };

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes += static_cast<char>(value);
}

std::string tag(int field, WireType type) { return varint((field << 3) | type); }

std::string encode(int field, int64_t value) { return tag(field, kVarint) + varint(value); }

std::string encode(int field, const std::string& bytes) {
  return tag(field, kDelimited) + varint(bytes.size()) + bytes;
}

std::string encode(int field, float value) {
  std::string bytes = tag(field, kFixed32);
  const auto bits = std::bit_cast<uint32_t>(value);
  for (int shift = 0; shift < 32; shift += 8) bytes += static_cast<char>(bits >> shift);
  return bytes;
}

template <class T>
std::string encode(int field, const std::vector<T>& values) {
  std::string bytes;
  for (const T& value : values) bytes += encode(field, value);
  return bytes;
}

template <class T>
std::string raw_bytes(const std::vector<T>& values) {
  const auto* first = reinterpret_cast<const char*>(values.data());
  return {first, first + (values.size() * sizeof(T))};
}

std::string tensor_proto(const Constant& value, const std::string& name) {
  return encode(kTensorDims, value.shape) + encode(kTensorDtype, int64_t{value.dtype}) +
         encode(kTensorName, name) + encode(kTensorRawData, value.bytes);
}

std::string value_proto(const std::string& name, bp_dtype dtype, const std::vector<Dim>& shape) {
  Names dims;
  for (const Dim& dim : shape) {
    std::string& fields = dims.emplace_back();
    if (dim.size != -1) fields = encode(kDimValue, dim.size);
    if (!dim.name.empty()) fields = encode(kDimParam, dim.name);
  }
  const std::string type =
      encode(kTypeDtype, int64_t{dtype}) + encode(kTypeShape, encode(kShapeDim, dims));
  return encode(kValueName, name) + encode(kValueType, encode(kTypeTensor, type));
}

std::string opset_import(const std::string& domain, int64_t version) {
  return encode(kModelOpsetImport, encode(kOpsetDomain, domain) + encode(kOpsetVersion, version));
}

/// "domain::Op" as its two parts.
std::pair<std::string, std::string> split_op(const std::string& op) {
  const size_t colons = op.rfind("::");
  if (colons == std::string::npos) return {"", op};
  return {op.substr(0, colons), op.substr(colons + 2)};
}

}  // namespace

Attribute::Attribute(const std::string& name, int type, const std::string& fields)
    : bytes_(encode(kName, name) + fields + encode(kType, int64_t{type})) {}

Attribute::Attribute(const std::string& name, int value) : Attribute(name, int64_t{value}) {}

Attribute::Attribute(const std::string& name, int64_t value)
    : Attribute(name, kIsInt, encode(kI, value)) {}

Attribute::Attribute(const std::string& name, double value)
    : Attribute(name, kIsFloat, encode(kF, static_cast<float>(value))) {}

Attribute::Attribute(const std::string& name, const char* value)
    : Attribute(name, kIsString, encode(kS, std::string(value))) {}

Attribute::Attribute(const std::string& name, std::initializer_list<int64_t> values)
    : Attribute(name, Ints(values)) {}

Attribute::Attribute(const std::string& name, const Ints& values)
    : Attribute(name, kIsInts, encode(kInts, values)) {}

Attribute::Attribute(const std::string& name, const Floats& values)
    : Attribute(name, kIsFloats, encode(kFloats, values)) {}

Attribute::Attribute(const std::string& name, const Names& values)
    : Attribute(name, kIsStrings, encode(kStrings, values)) {}

Attribute::Attribute(const std::string& name, const Constant& value)
    : Attribute(name, kIsTensor, encode(kT, tensor_proto(value, ""))) {}

Attribute::Attribute(const std::string& name, const Graph& value)
    : Attribute(name, kIsGraph, encode(kG, value.bytes())) {}

Graph::Graph(std::string prefix) : prefix_(std::move(prefix)) {}

std::string Graph::input(const std::string& name, bp_dtype dtype, const std::vector<Dim>& shape) {
  fields_ += encode(kInput, value_proto(name, dtype, shape));
  return name;
}

void Graph::output(const std::string& name) {
  fields_ += encode(kOutput, encode(kValueName, name));
}

void Graph::output(const std::string& name, bp_dtype dtype, const std::vector<Dim>& shape) {
  fields_ += encode(kOutput, value_proto(name, dtype, shape));
}

std::string Graph::constant(const Constant& value, const std::string& name) {
  std::string chosen = name.empty() ? fresh("constant") : name;
  fields_ += encode(kInitializer, tensor_proto(value, chosen));
  return chosen;
}

std::string Graph::floats(const Ints& shape, const Floats& values, const std::string& name) {
  return constant({BP_F32, shape, raw_bytes(values)}, name);
}

std::string Graph::ints(const Ints& shape, const Ints& values, const std::string& name) {
  return constant({BP_I64, shape, raw_bytes(values)}, name);
}

std::string Graph::ints(const Ints& values) {
  return ints({static_cast<int64_t>(values.size())}, values);
}

std::string Graph::op(const std::string& op, const Names& inputs, const Attributes& attributes,
                      const std::string& name) {
  std::string chosen = name.empty() ? fresh(split_op(op).second) : name;
  node(op, inputs, {chosen}, attributes, chosen);
  return chosen;
}

Names Graph::node(const std::string& op, const Names& inputs, const Names& outputs,
                  const Attributes& attributes, const std::string& name) {
  const auto [domain, type] = split_op(op);
  std::string fields = encode(kNodeInput, inputs) + encode(kNodeOutput, outputs) +
                       encode(kNodeName, name.empty() ? fresh(type) : name) + encode(kNodeOp, type);
  for (const Attribute& attribute : attributes) fields += encode(kNodeAttribute, attribute.bytes());
  if (!domain.empty()) {
    fields += encode(kNodeDomain, domain);
    domains_.insert(domain);
  }
  fields_ += encode(kGraphNode, fields);
  return outputs;
}

std::string Graph::bytes() const { return fields_ + encode(kGraphName, prefix_ + "graph"); }

std::string Graph::model(int opset) const {
  std::string model = encode(kModelIrVersion, int64_t{kIrVersion}) + encode(kModelGraph, bytes()) +
                      opset_import("", opset);
  for (const std::string& domain : domains_) model += opset_import(domain, 1);
  return model;
}

std::string Graph::fresh(const std::string& stem) {
  return prefix_ + stem + "_" + std::to_string(names_made_++);
}

}  // namespace backplane::builder
