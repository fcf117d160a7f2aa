// Models and plans.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <backplane/graph.hpp>
#include <backplane/labels.hpp>

#include "objects.hpp"

namespace backplane::python {
namespace {

nb::object port_shape(const Port& port) {
  if (!port.has_shape) return nb::none();
  nb::list dims;
  for (size_t i = 0; i < port.shape.size(); ++i) {
    const nb::object name =
        port.dim_names[i].empty() ? nb::none() : nb::object(to_str(port.dim_names[i]));
    dims.append(port.shape[i] >= 0 ? nb::cast(port.shape[i]) : name);
  }
  return nb::tuple(dims);
}

Model load_model(nb::handle path, nb::handle options) {
  const std::string file = to_path(path, "path");
  const Options list = to_options(options);
  return unlocked([&] { return Model::load(file, list); });
}

Model parse_model(nb::handle data, nb::handle folder, nb::handle options) {
  if (!PyBytes_Check(data.ptr())) Name("data").wrong_type(data, "bytes");
  const std::string_view bytes(PyBytes_AsString(data.ptr()), PyBytes_Size(data.ptr()));
  const std::string base = folder.is_none() ? "" : to_path(folder, "folder");
  const Options list = to_options(options);
  return unlocked([&] { return Model::parse(bytes.data(), bytes.size(), base, list); });
}

Model select_outputs(const Model& model, nb::handle names) {
  const std::vector<std::string> list = to_texts(names, "names");
  return unlocked([&] { return model.select(list); });
}

nb::dict output_labels(const Model& model) {
  nb::dict all;
  const std::vector<Port> ports = model.outputs();
  for (size_t i = 0; i < ports.size(); ++i) {
    const Labels own = labels(model, i);
    if (own.kind == BP_LABELS_NONE) continue;
    nb::list list;
    for (const std::string& label : own.strings) list.append(to_str(label));
    for (const int64_t label : own.ints) list.append(label);
    all[to_str(ports[i].name)] = list;
  }
  return all;
}

/// Reads a field as Python text.
template <class T>
auto text_of(std::string T::* field) {
  return [field](const T& self) { return to_str(self.*field); };
}

void bind_records(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_prop_ro("name", text_of(&Port::name))
      .def_prop_ro("dtype", [](const Port& self) { return to_string(self.dtype); })
      .def_prop_ro("shape", port_shape)
      .def("__repr__", [](const Port& self) {
        return nb::str("<Port {!r} {} {}>")
            .format(to_str(self.name), to_string(self.dtype), port_shape(self));
      });
  nb::class_<ModelInfo>(module, "ModelInfo")
      .def_prop_ro("producer", text_of(&ModelInfo::producer))
      .def_prop_ro("producer_version", text_of(&ModelInfo::producer_version))
      .def_prop_ro("domain", text_of(&ModelInfo::domain))
      .def_prop_ro("description", text_of(&ModelInfo::description))
      .def_prop_ro("graph_name", text_of(&ModelInfo::graph_name))
      .def_prop_ro("graph_description", text_of(&ModelInfo::graph_description))
      .def_ro("version", &ModelInfo::version)
      .def_prop_ro("properties", [](const ModelInfo& self) {
        nb::dict properties;
        for (const auto& [key, value] : self.properties) properties[to_str(key)] = to_str(value);
        return properties;
      });
  nb::class_<PlanNode>(module, "PlanNode")
      .def_prop_ro("name", text_of(&PlanNode::name))
      .def_prop_ro("op", text_of(&PlanNode::op))
      .def_prop_ro("device", text_of(&PlanNode::device))
      .def_prop_ro("dtype", text_of(&PlanNode::dtype))
      .def_prop_ro("how", text_of(&PlanNode::how))
      .def_prop_ro("reason", text_of(&PlanNode::reason))
      .def_prop_ro("fused_into", text_of(&PlanNode::fused_into))
      .def_prop_ro("ran_as", text_of(&PlanNode::ran_as))
      .def("__repr__", [](const PlanNode& self) {
        return nb::str("<PlanNode {!r} {!r} {} {}>")
            .format(to_str(self.name), to_str(self.op), self.how, self.device);
      });
}

}  // namespace

void bind_models(nb::module_& module) {
  bind_records(module);
  nb::class_<Model>(module, "Model")
      .def_static("load", load_model, any("path"), any("options") = nb::none())
      .def_static("parse", parse_model, any("data"), any("folder") = nb::none(),
                  any("options") = nb::none())
      .def("select", select_outputs, any("names"))
      .def_prop_ro("info", info)
      .def_prop_ro("labels", output_labels)
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("optional_inputs", &Model::optional_inputs)
      .def_prop_ro("outputs", &Model::outputs);
  nb::class_<Plan>(module, "Plan")
      .def(
          "report",
          [](const Plan& self, nb::handle format) {
            return to_str(self.report(to_format(format, Format::dot)));
          },
          any("format") = "summary")
      .def_prop_ro("nodes", nodes)
      .def("__str__", [](const Plan& self) { return to_str(self.report()); });
}

}  // namespace backplane::python
