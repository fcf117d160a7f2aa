// Models built in memory. A builder holds the messages that a file would, so one importer reads
// both.
#include <backplane/graph.h>

#include <deque>

#include "api/attribute.hpp"
#include "api/model.hpp"
#include "api/tensor.hpp"
#include "onnx/import/importer.hpp"
#include "onnx/parse/limits.hpp"

using bp::guard;
using bp::required;

/// A call that fails leaves `graph` as it was.
struct bp_builder {
  int64_t opset = 0;
  bp::onnx::GraphProto graph;  ///< Not yet in order.
  size_t depth = 0;            ///< Of the bodies inside it.
  /// What `graph` points into. Copies of it as a body share this.
  std::shared_ptr<std::deque<std::string>> text = std::make_shared<std::deque<std::string>>();
};

namespace bp {
namespace {

std::string_view keep(bp_builder& builder, const char* text) {
  return text == nullptr ? std::string_view() : builder.text->emplace_back(text);
}

std::string_view keep_name(bp_builder& builder, const char* text, const char* argument) {
  if (required(text, argument) == '\0') fail(BP_INVALID, "the argument '", argument, "' is empty");
  return keep(builder, text);
}

onnx::Names keep_all(bp_builder& builder, std::span<const char* const> names) {
  onnx::Names kept;
  for (const char* name : names) kept.push_back(keep(builder, name));
  return kept;
}

template <class Struct>
const Struct& whole(const Struct* given, const char* argument) {
  if (required(given, argument).size < sizeof(Struct)) {
    fail(BP_INVALID, "set the ", argument, "'s `size` before the call");
  }
  return *given;
}

onnx::ValueInfo to_value_info(bp_builder& builder, const bp_port& port) {
  onnx::ValueInfo info{keep_name(builder, port.name, "name"), {}};
  if (port.dtype != 0) info.type.element = static_cast<int64_t>(to_dtype(port.dtype));
  if (port.rank < 0) return info;
  const auto rank = static_cast<size_t>(port.rank);
  if (rank > kMaxRank) throw onnx::OverLimit(kMaxRank, "dimensions in a tensor");
  auto& shape = info.type.shape.emplace();
  for (const int64_t extent : required(port.shape, rank, "shape")) {
    const char* name = port.dim_names == nullptr ? nullptr : port.dim_names[shape.size()];
    shape.push_back({extent, keep(builder, name)});
  }
  return info;
}

onnx::GraphProto in_order(const bp_builder& builder) {
  onnx::GraphProto graph = builder.graph;
  onnx::order_nodes(graph);
  return graph;
}

/// A copy that outlives its builder.
std::shared_ptr<const onnx::GraphProto> to_body(const bp_builder& builder) {
  const auto kept = std::make_shared<std::pair<onnx::GraphProto, std::shared_ptr<void>>>(
      in_order(builder), builder.text);
  return {kept, &kept->first};
}

void add_node(bp_builder& builder, const bp_builder_node& given) {
  onnx::NodeProto node;
  node.name = keep(builder, given.name);
  node.domain = onnx::domain_name(keep(builder, given.domain));
  node.op = keep_name(builder, given.op, "op");
  node.inputs = keep_all(builder, required(given.inputs, given.num_inputs, "inputs"));
  node.outputs = keep_all(builder, required(given.outputs, given.num_outputs, "outputs"));
  for (const auto& from : required(given.attributes, given.num_attributes, "attributes")) {
    onnx::AttributeProto& attribute = node.attributes.emplace_back();
    attribute.name = keep_name(builder, from.name, "attributes[i].name");
    attribute.value = to_attribute(from);
  }
  size_t depth = builder.depth;
  const auto names = required(given.body_names, given.num_bodies, "body_names");
  const auto bodies = required(given.bodies, given.num_bodies, "bodies");
  for (size_t i = 0; i < bodies.size(); ++i) {
    const bp_builder& body = required(bodies[i], "bodies[i]");
    depth = std::max(depth, body.depth + 1);
    onnx::check_nesting(depth);
    onnx::AttributeProto& attribute = node.attributes.emplace_back();
    attribute.name = keep_name(builder, names[i], "body_names[i]");
    attribute.graph = to_body(body);
  }
  builder.graph.nodes.push_back(std::move(node));
  builder.depth = depth;
}

}  // namespace
}  // namespace bp

bp_status bp_builder_create(int32_t opset, bp_builder** builder) {
  return guard([&] {
    bp_builder*& result = required(builder, "builder");
    if (opset < 1 || opset > BP_OPSET) {
      bp::fail(BP_INVALID, "the opset must be from 1 to ", BP_OPSET, ", not ", opset);
    }
    result = new bp_builder;
    result->opset = opset;
  });
}

void bp_builder_release(bp_builder* builder) { delete builder; }

bp_status bp_builder_add_input(bp_builder* builder, const bp_port* port) {
  return guard([&] {
    bp_builder& self = required(builder, "builder");
    self.graph.inputs.push_back(bp::to_value_info(self, bp::whole(port, "port")));
  });
}

bp_status bp_builder_add_output(bp_builder* builder, const bp_port* port) {
  return guard([&] {
    bp_builder& self = required(builder, "builder");
    self.graph.outputs.push_back(bp::to_value_info(self, bp::whole(port, "port")));
  });
}

bp_status bp_builder_add_constant(bp_builder* builder, const char* name, const bp_tensor* tensor) {
  return guard([&] {
    bp_builder& self = required(builder, "builder");
    const bp::Tensor host = bp::move_tensor(required(tensor, "tensor").tensor, nullptr);
    const bp::Bytes bytes{host.buffer->address().buffer, host.bytes(), host.buffer};
    self.graph.initializers.push_back(
        {bp::keep_name(self, name, "name"), static_cast<int64_t>(host.dtype),
         bp::stored_constant(host.dtype, host.shape, [bytes] { return bp::Bytes(bytes); })});
  });
}

bp_status bp_builder_add_node(bp_builder* builder, const bp_builder_node* node) {
  return guard([&] { bp::add_node(required(builder, "builder"), bp::whole(node, "node")); });
}

bp_status bp_builder_finish(const bp_builder* builder, bp_model** model) {
  return guard([&] {
    bp_model*& result = required(model, "model");
    // With no IR version there are no optional inputs, so the model keeps none of the messages.
    bp::onnx::ModelProto file;
    file.graph = bp::in_order(required(builder, "builder"));
    file.opsets[""] = builder->opset;
    result = new bp_model(bp::onnx::import_model(std::move(file), 0));
  });
}
