#include "ort_provider/graph.hpp"

#include <cstring>

namespace backplane::ort {
namespace {

using Infos = std::vector<const OrtValueInfo*>;

/// Both have ONNX's numbers up to the 4-bit floats, after which the host's are its own.
bp_dtype to_dtype(ONNXTensorElementDataType type) {
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2) return BP_U2;
  if (type == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2) return BP_I2;
  const auto number = static_cast<bp_dtype>(type);
  return number <= BP_F4E2M1 && bp_dtype_bits(number) != 0 ? number : 0;
}

int32_t read_opset(const Host& host, const OrtGraph* graph) {
  const auto count = host.get<size_t>(&OrtApi::Graph_GetNumOperatorSets, graph);
  std::vector<const char*> domains(count);
  std::vector<int64_t> versions(count);
  host.check(host->Graph_GetOperatorSets(graph, domains.data(), versions.data(), count));
  for (size_t i = 0; i < count; ++i) {
    if (*domains[i] == '\0') return static_cast<int32_t>(versions[i]);
  }
  return 0;
}

void read_tensor_type(const Host& host, const OrtTypeInfo* type, Value& value) {
  const auto* info =
      host.get<const OrtTensorTypeAndShapeInfo*>(&OrtApi::CastTypeInfoToTensorInfo, type);
  value.dtype = to_dtype(host.get<ONNXTensorElementDataType>(&OrtApi::GetTensorElementType, info));
  if (!value.is_tensor() || !host->TensorTypeAndShape_HasShape(info)) return;
  value.shape = host.list<int64_t>(&OrtApi::GetDimensionsCount, &OrtApi::GetDimensions, info);
  for (const char* name :
       host.list<const char*>(&OrtApi::GetDimensionsCount, &OrtApi::GetSymbolicDimensions, info)) {
    value.dim_names.emplace_back(name);
  }
}

void read_type(const Host& host, const OrtTypeInfo* type, Value& value) {
  if (type == nullptr) return;
  const auto kind = host.get<ONNXType>(&OrtApi::GetOnnxTypeFromTypeInfo, type);
  if (kind == ONNX_TYPE_TENSOR) read_tensor_type(host, type, value);
  std::unique_ptr<OrtTypeInfo, decltype(host->ReleaseTypeInfo)> item(nullptr,
                                                                     host->ReleaseTypeInfo);
  if (kind == ONNX_TYPE_SEQUENCE && !value.sequence) {
    value.sequence = true;
    item.reset(host.get<OrtTypeInfo*>(
        &OrtApi::GetSequenceElementType,
        host.get<const OrtSequenceTypeInfo*>(&OrtApi::CastTypeInfoToSequenceTypeInfo, type)));
  } else if (kind == ONNX_TYPE_OPTIONAL && value.is_tensor()) {
    value.optional = true;
    item.reset(host.get<OrtTypeInfo*>(
        &OrtApi::GetOptionalContainedTypeInfo,
        host.get<const OrtOptionalTypeInfo*>(&OrtApi::CastTypeInfoToOptionalTypeInfo, type)));
  }
  read_type(host, item.get(), value);
}

template <class Item>
std::vector<Item> read_items(const Host& host, const OrtOpAttr* source, OrtOpAttrType type) {
  // Unless it is empty, the first call fails, and says how much room is needed.
  size_t bytes = 0;
  host->ReleaseStatus(host->ReadOpAttr(source, type, nullptr, 0, &bytes));
  std::vector<Item> items(bytes / sizeof(Item));
  if (bytes > 0) host.check(host->ReadOpAttr(source, type, items.data(), bytes, &bytes));
  return items;
}

Attribute read_attribute(const Host& host, const OrtOpAttr* source) {
  Attribute attribute;
  attribute.name = host.get<const char*>(&OrtApi::OpAttr_GetName, source);
  const auto type = attribute.type = host.get<OrtOpAttrType>(&OrtApi::OpAttr_GetType, source);
  if (type == ORT_OP_ATTR_INT || type == ORT_OP_ATTR_INTS) {
    attribute.ints = read_items<int64_t>(host, source, type);
  } else if (type == ORT_OP_ATTR_FLOAT || type == ORT_OP_ATTR_FLOATS) {
    attribute.floats = read_items<float>(host, source, type);
  } else if (type == ORT_OP_ATTR_STRING || type == ORT_OP_ATTR_STRINGS) {
    // Each string of a list ends in a zero, and a single one does not.
    std::vector<char> text = read_items<char>(host, source, type);
    if (type == ORT_OP_ATTR_STRING) text.push_back('\0');
    for (size_t at = 0; at < text.size(); at += attribute.strings.back().size() + 1) {
      attribute.strings.emplace_back(&text[at], strnlen(&text[at], text.size() - at));
    }
  } else if (type == ORT_OP_ATTR_TENSOR) {
    const std::unique_ptr<OrtValue, decltype(host->ReleaseValue)> value(
        host.get<OrtValue*>(&OrtApi::OpAttr_GetTensorAttributeAsOrtValue, source),
        host->ReleaseValue);
    attribute.tensor = copy_of(borrow(host, value.get()));
  } else if (type != ORT_OP_ATTR_GRAPH) {
    throw Error(BP_UNSUPPORTED, "its attribute '" + attribute.name + "' cannot be read");
  }
  return attribute;
}

class Reader {
 public:
  /// `nested` is for the bodies of a node, which leave outer constants to the graph around them.
  Reader(const Host& host, int32_t opset, bool nested) : host_(host), nested_(nested) {
    graph_.opset = opset;
  }

  Graph whole(const OrtGraph* source) && {
    if (nested_) {
      for (const OrtValueInfo* info :
           infos(&OrtApi::Graph_GetNumInitializers, &OrtApi::Graph_GetInitializers, source)) {
        read_constant(info, graph_.values.at(add_values({info}).front()));
      }
    }
    graph_.inputs =
        add_values(infos(&OrtApi::Graph_GetNumInputs, &OrtApi::Graph_GetInputs, source));
    graph_.outputs =
        add_values(infos(&OrtApi::Graph_GetNumOutputs, &OrtApi::Graph_GetOutputs, source));
    for (const OrtNode* node :
         host_.list<const OrtNode*>(&OrtApi::Graph_GetNumNodes, &OrtApi::Graph_GetNodes, source)) {
      add_node(node);
    }
    return std::move(graph_);
  }

  Graph single(const OrtNode* source) && {
    add_node(source);
    graph_.outputs = graph_.nodes.front().outputs;
    std::erase(graph_.outputs, "");
    return std::move(graph_);
  }

 private:
  template <class Count, class Fetch, class Object>
  Infos infos(Count count, Fetch fetch, Object object) const {
    return host_.list<const OrtValueInfo*>(count, fetch, object);
  }

  void read_constant(const OrtValueInfo* info, Value& value) const {
    if (value.dtype == 0 || !host_.get<bool>(&OrtApi::ValueInfo_IsConstantInitializer, info))
      return;
    const auto* stored = host_.get<const OrtValue*>(&OrtApi::ValueInfo_GetInitializerValue, info);
    if (stored == nullptr) return;
    value.constant = borrow(host_, stored);
    auto* file =
        host_.get<OrtExternalInitializerInfo*>(&OrtApi::ValueInfo_GetExternalInitializerInfo, info);
    value.external = file != nullptr;
    if (file != nullptr) host_->ReleaseExternalInitializerInfo(file);
  }

  Names add_values(const Infos& list) {
    Names names = read_names(host_, list);
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      const auto [entry, is_new] = graph_.values.try_emplace(names[i]);
      if (!is_new) continue;
      read_type(host_, host_.get<const OrtTypeInfo*>(&OrtApi::GetValueInfoTypeInfo, list[i]),
                entry->second);
      if (!nested_) read_constant(list[i], entry->second);
    }
    return names;
  }

  void add_node(const OrtNode* source) {
    Node& node = graph_.nodes.emplace_back();
    node.source = source;
    node.name = host_.get<const char*>(&OrtApi::Node_GetName, source);
    node.domain = host_.get<const char*>(&OrtApi::Node_GetDomain, source);
    node.op = host_.get<const char*>(&OrtApi::Node_GetOperatorType, source);
    node.inputs = add_values(infos(&OrtApi::Node_GetNumInputs, &OrtApi::Node_GetInputs, source));
    node.outputs = add_values(infos(&OrtApi::Node_GetNumOutputs, &OrtApi::Node_GetOutputs, source));
    node.reads = add_values(
        infos(&OrtApi::Node_GetNumImplicitInputs, &OrtApi::Node_GetImplicitInputs, source));
    const bool captures = !node.reads.empty();
    node.reads.insert(node.reads.begin(), node.inputs.begin(), node.inputs.end());
    std::erase(node.reads, "");
    try {
      check_node(node, captures);
      read_attributes(node);
      read_bodies(node);
    } catch (const Error& error) {
      node.obstacle = error.what();
    }
  }

  void check_node(const Node& node, bool captures) const {
    const auto* owner = host_.get<const char*>(&OrtApi::Node_GetEpName, node.source);
    if (owner != nullptr && *owner != '\0') {
      throw Error(BP_UNSUPPORTED, std::string("it is already assigned to ") + owner);
    }
    if (captures && !host_.fuses_captures()) {
      throw Error(BP_UNSUPPORTED, "this ONNX Runtime cannot fuse a body that reads outer values");
    }
    for (const Names* names : {&node.reads, &node.outputs}) {
      for (const std::string& name : *names) {
        if (name.empty() || graph_.values.at(name).dtype != 0) continue;
        throw Error(BP_UNSUPPORTED, "'" + name + "' is not made of numbers that Backplane has");
      }
    }
  }

  void read_attributes(Node& node) const {
    for (const OrtOpAttr* source : host_.list<const OrtOpAttr*>(
             &OrtApi::Node_GetNumAttributes, &OrtApi::Node_GetAttributes, node.source)) {
      Attribute attribute = read_attribute(host_, source);
      if (attribute.type != ORT_OP_ATTR_GRAPH) node.attributes.push_back(std::move(attribute));
    }
  }

  void read_bodies(Node& node) const {
    const auto count = host_.get<size_t>(&OrtApi::Node_GetNumSubgraphs, node.source);
    if (count == 0) return;
    std::vector<const OrtGraph*> bodies(count);
    std::vector<const char*> names(count);
    host_.check(host_->Node_GetSubgraphs(node.source, bodies.data(), count, names.data()));
    node.body_names.assign(names.begin(), names.end());
    for (const OrtGraph* body : bodies) {
      node.bodies.push_back(Reader(host_, graph_.opset, true).whole(body));
      for (const Node& inner : node.bodies.back().nodes) {
        if (inner.obstacle.empty()) continue;
        throw Error(BP_UNSUPPORTED, "of a " + inner.op + " in its body, " + inner.obstacle);
      }
    }
  }

  const Host& host_;
  bool nested_;
  Graph graph_;
};

}  // namespace

Graph read_graph(const Host& host, const OrtGraph* source) {
  return Reader(host, read_opset(host, source), false).whole(source);
}

std::optional<Graph> read_parent(const Host& host, const OrtGraph* body) {
  const auto* parent = host.get<const OrtNode*>(&OrtApi::Graph_GetParentNode, body);
  if (parent == nullptr) return std::nullopt;
  return Reader(host, read_opset(host, body), true).single(parent);
}

Names read_names(const Host& host, const Infos& values) {
  Names names;
  for (const OrtValueInfo* info : values) {
    names.emplace_back(info == nullptr ? ""
                                       : host.get<const char*>(&OrtApi::GetValueInfoName, info));
  }
  return names;
}

Tensor borrow(const Host& host, const OrtValue* value) {
  ONNXTensorElementDataType type{};
  const int64_t* dims = nullptr;
  size_t rank = 0;
  host.check(host->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
  const bp_dtype number = to_dtype(type);
  if (number == 0) throw Error(BP_UNSUPPORTED, "it holds a tensor of a type that Backplane lacks");
  const auto dtype = static_cast<DType>(number);
  const Shape shape(dims, dims + rank);
  // Backplane never writes to an input or a constant.
  void* data = const_cast<void*>(host.get<const void*>(&OrtApi::GetTensorData, value));
  const size_t alignment = std::max<size_t>(bp_dtype_bits(number) / 8, 1);
  if (data != nullptr && reinterpret_cast<uintptr_t>(data) % alignment == 0) {
    return Tensor::wrap(data, dtype, shape);
  }
  // An empty tensor has no address, and external data may start at any byte of its file.
  Tensor aligned = Tensor::empty(dtype, shape);
  if (data != nullptr) std::memcpy(aligned.data(), data, aligned.bytes());
  return aligned;
}

Tensor copy_of(const Tensor& tensor) {
  Tensor copy = Tensor::empty(tensor.dtype(), tensor.shape());
  copy.copy_from(tensor);
  return copy;
}

}  // namespace backplane::ort
