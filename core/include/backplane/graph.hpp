// A header-only C++17 wrapper over graph.h, which states the rules of each call.
#ifndef BACKPLANE_GRAPH_HPP
#define BACKPLANE_GRAPH_HPP

#include <backplane/graph.h>

#include <backplane/backplane.hpp>

namespace backplane {

/// Builds a model in memory. Values go by name, as in an ONNX file.
class Builder : public detail::Handle<bp_builder, bp_builder_release> {
 public:
  /// Graphs that a node holds, by their attributes' names.
  using Bodies = std::vector<std::pair<std::string, Builder>>;

  explicit Builder(int32_t opset) : Handle(detail::result<bp_builder*>(bp_builder_create, opset)) {}

  /// An extent of -1 may vary. `dim_names` is empty, or has a name or "" for each dimension.
  void add_input(const std::string& name, DType dtype, const Shape& shape,
                 std::vector<std::string> dim_names = {}) const {
    add_input({name, dtype, true, shape, std::move(dim_names)});
  }
  void add_input(const Port& port) const { add(bp_builder_add_input, port); }
  void add_output(const std::string& name) const {
    add_output(Port{name, static_cast<DType>(0), false, {}, {}});
  }
  void add_output(const Port& port) const { add(bp_builder_add_output, port); }
  /// Shares a host tensor's memory, which must not change while the model or its programs live.
  void add_constant(const std::string& name, const Tensor& tensor) const {
    detail::check(bp_builder_add_constant(get(), name.c_str(), tensor.get()));
  }
  /// `op` is "Op" or "domain::Op". An operand named "" is left out.
  void add_node(const std::string& op, const std::vector<std::string>& inputs,
                const std::vector<std::string>& outputs,
                const std::vector<Attribute>& attributes = {}, const std::string& name = "",
                const Bodies& bodies = {}) const {
    const size_t colons = op.rfind("::");
    const bool own = colons == std::string::npos;
    const std::string domain = own ? "" : op.substr(0, colons);
    const auto input_names = detail::raw(inputs);
    const auto output_names = detail::raw(outputs);
    const detail::RawAttributes list(attributes);
    std::vector<const char*> body_names;
    std::vector<const bp_builder*> graphs;
    for (const auto& [body_name, body] : bodies) {
      body_names.push_back(body_name.c_str());
      graphs.push_back(body.get());
    }
    const bp_builder_node node{
        sizeof node,       name.c_str(),       domain.c_str(), op.c_str() + (own ? 0 : colons + 2),
        inputs.size(),     input_names.data(), outputs.size(), output_names.data(),
        attributes.size(), list.data(),        graphs.size(),  body_names.data(),
        graphs.data()};
    detail::check(bp_builder_add_node(get(), &node));
  }

  Model finish() const { return Model(detail::result<bp_model*>(bp_builder_finish, get())); }

 private:
  void add(decltype(&bp_builder_add_input) function, const Port& port) const {
    std::vector<const char*> names = detail::raw(port.dim_names);
    names.resize(port.shape.size(), "");
    const bp_port raw{sizeof raw,
                      port.name.c_str(),
                      static_cast<bp_dtype>(port.dtype),
                      port.has_shape ? static_cast<int32_t>(port.shape.size()) : -1,
                      port.shape.data(),
                      names.data()};
    detail::check(function(get(), &raw));
  }
};

/// What a model's file says of itself.
struct ModelInfo {
  std::string producer, producer_version, domain, description, graph_name, graph_description;
  int64_t version = 0;
  Options properties;
};

inline ModelInfo info(const Model& model) {
  const auto raw = detail::sized<bp_model_info>(bp_model_get_info, model.get());
  ModelInfo result{raw.producer,   raw.producer_version,  raw.domain,  raw.description,
                   raw.graph_name, raw.graph_description, raw.version, {}};
  for (size_t i = 0; i < raw.num_properties; ++i) {
    result.properties.emplace_back(raw.properties[i].key, raw.properties[i].value);
  }
  return result;
}

/// A node of the model, as the plan's JSON has it. A field that does not apply is "".
struct PlanNode {
  std::string name, op, device, dtype, how, reason, fused_into, ran_as;
};

inline std::vector<PlanNode> nodes(const Plan& plan) {
  std::vector<PlanNode> list;
  for (size_t i = 0; i < bp_plan_num_nodes(plan.get()); ++i) {
    const auto raw = detail::sized<bp_plan_node>(bp_plan_get_node, plan.get(), i);
    list.push_back(
        {raw.name, raw.op, raw.device, raw.dtype, raw.how, raw.reason, raw.fused_into, raw.ran_as});
  }
  return list;
}

}  // namespace backplane

#endif
