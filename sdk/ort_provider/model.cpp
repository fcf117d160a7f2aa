#include "ort_provider/model.hpp"

#include <backplane/graph.h>

#include <unordered_set>

namespace backplane::ort {
namespace {

using detail::check;
using detail::raw;

/// The pointer that is set tells the type, even of an empty list.
bp_op_attribute raw_attribute(const Attribute& attribute, const std::vector<const char*>& strings) {
  static constexpr int64_t kNoInt = 0;
  static constexpr float kNoFloat = 0;
  static constexpr const char* kNoString = "";
  bp_op_attribute out{};
  out.name = attribute.name.c_str();
  out.count = attribute.ints.size() + attribute.floats.size() + strings.size();
  const bool empty = out.count == 0;
  switch (attribute.type) {
    case ORT_OP_ATTR_INT:
    case ORT_OP_ATTR_INTS: out.ints = empty ? &kNoInt : attribute.ints.data(); break;
    case ORT_OP_ATTR_FLOAT:
    case ORT_OP_ATTR_FLOATS: out.floats = empty ? &kNoFloat : attribute.floats.data(); break;
    case ORT_OP_ATTR_TENSOR: out.tensor = attribute.tensor.get(); break;
    default: out.strings = empty ? &kNoString : strings.data();
  }
  return out;
}

class Builder {
 public:
  explicit Builder(const Graph& graph)
      : graph_(graph), handle_(detail::result<bp_builder*>(bp_builder_create, graph.opset)) {}

  /// Adds the nodes, with the inputs and constants that they read.
  void add_nodes(std::span<const size_t> ids) {
    std::unordered_set<std::string_view> known;
    for (const size_t id : ids) {
      const Node& node = graph_.nodes[id];
      for (const std::string& name : node.reads) {
        if (known.insert(name).second) add_source(name);
      }
      add_node(node);
      known.insert(node.outputs.begin(), node.outputs.end());
    }
  }

  void add_output(const std::string& name) {
    const Value& value = graph_.values.at(name);
    if (value.is_tensor()) {
      add_port(bp_builder_add_output, name, value);
    } else {
      add_output_of(value.optional ? "OptionalHasElement" : "SequenceLength", name);
    }
  }

  void add_output_of(const std::string& op, const std::string& name) {
    const std::string result = unused_name(name + "/" + op);
    add_op(op, name, result);
    add_port(bp_builder_add_output, result, {});
  }

  Model finish() const {
    return Model(detail::result<bp_model*>(bp_builder_finish, handle_.get()));
  }

 private:
  static Builder body(const Graph& graph) {
    Builder builder(graph);
    for (const std::string& name : graph.inputs) {
      builder.add_port(bp_builder_add_input, name, graph.values.at(name));
    }
    for (const auto& [name, value] : graph.values) {
      if (value.constant) builder.add_source(name);
    }
    for (const Node& node : graph.nodes) builder.add_node(node);
    for (const std::string& name : graph.outputs) {
      builder.add_port(bp_builder_add_output, name, graph.values.at(name));
    }
    return builder;
  }

  std::string unused_name(std::string name) const {
    while (graph_.values.contains(name)) name += '_';
    return name;
  }

  void add_port(decltype(&bp_builder_add_input) add, const std::string& name, const Value& value) {
    const std::vector<const char*> dim_names = raw(value.dim_names);
    const bp_port port{sizeof(bp_port),
                       name.c_str(),
                       value.dtype,
                       value.shape ? static_cast<int32_t>(value.shape->size()) : -1,
                       value.shape ? value.shape->data() : nullptr,
                       dim_names.empty() ? nullptr : dim_names.data()};
    check(add(handle_.get(), &port));
  }

  void add_source(const std::string& name) {
    const Value& value = graph_.values.at(name);
    if (value.constant) {
      check(bp_builder_add_constant(handle_.get(), name.c_str(), value.constant.get()));
      return;
    }
    const std::string content = value.optional ? unused_name(name + "/content") : name;
    const std::string tensor = value.sequence ? unused_name(name + "/item") : content;
    add_port(bp_builder_add_input, tensor, value);
    if (value.sequence) add_op("SequenceConstruct", tensor, content);
    if (value.optional) add_op("Optional", content, name);
  }

  void add_op(const std::string& op, const std::string& input, const std::string& output) {
    Node node;
    node.op = op;
    node.inputs = {input};
    node.outputs = {output};
    add_node(node);
  }

  void add_node(const Node& node) {
    std::vector<std::vector<const char*>> strings;
    std::vector<bp_op_attribute> attributes;
    attributes.reserve(node.attributes.size());
    for (const Attribute& attribute : node.attributes) {
      attributes.push_back(raw_attribute(attribute, strings.emplace_back(raw(attribute.strings))));
    }
    std::vector<Builder> builders;
    std::vector<const bp_builder*> bodies;
    bodies.reserve(node.bodies.size());
    for (const Graph& inner : node.bodies) {
      bodies.push_back(builders.emplace_back(body(inner)).handle_.get());
    }
    const auto inputs = raw(node.inputs);
    const auto outputs = raw(node.outputs);
    const auto body_names = raw(node.body_names);
    const bp_builder_node described{.size = sizeof(bp_builder_node),
                                    .name = node.name.c_str(),
                                    .domain = node.domain.c_str(),
                                    .op = node.op.c_str(),
                                    .num_inputs = inputs.size(),
                                    .inputs = inputs.data(),
                                    .num_outputs = outputs.size(),
                                    .outputs = outputs.data(),
                                    .num_attributes = attributes.size(),
                                    .attributes = attributes.data(),
                                    .num_bodies = bodies.size(),
                                    .body_names = body_names.data(),
                                    .bodies = bodies.data()};
    check(bp_builder_add_node(handle_.get(), &described));
  }

  const Graph& graph_;
  detail::Handle<bp_builder, bp_builder_release> handle_;
};

}  // namespace

Model build_model(const Graph& graph, std::span<const size_t> nodes, const Names& outputs) {
  Builder builder(graph);
  builder.add_nodes(nodes);
  for (const std::string& name : outputs) builder.add_output(name);
  return builder.finish();
}

Model build_shape_model(const Graph& graph, std::span<const size_t> nodes, const Names& outputs) {
  Builder builder(graph);
  builder.add_nodes(nodes);
  for (const std::string& name : outputs) builder.add_output_of("Shape", name);
  return builder.finish();
}

}  // namespace backplane::ort
