// Building a model in memory.
#include <backplane/graph.hpp>

#include "attributes.hpp"
#include "dlpack.hpp"
#include "objects.hpp"

namespace backplane::python {
namespace {

// Every call keeps the GIL, which keeps two threads from one builder.

Port to_port(nb::handle name, nb::handle dtype, nb::handle shape) {
  Port port{to_text(name, "name"), static_cast<DType>(0), !shape.is_none(), {}, {}};
  if (!dtype.is_none()) port.dtype = to_dtype(dtype, "dtype");
  if (!port.has_shape) return port;
  for (const nb::handle dim : to_list(shape, "shape", "a sequence of int, str or None")) {
    const Name item("shape", port.shape.size());
    const bool named = PyUnicode_Check(dim.ptr());
    port.dim_names.push_back(named ? to_text(dim, item) : "");
    port.shape.push_back(named || dim.is_none() ? -1 : to_int(dim, item, 0));
  }
  return port;
}

void add_node(const Builder& self, nb::handle op, nb::handle inputs, nb::handle outputs,
              nb::handle attributes, nb::handle name) {
  std::vector<Attribute> list;
  Builder::Bodies bodies;
  if (!attributes.is_none()) {
    for (const auto& [key, value] : to_items(attributes, "attributes", "a mapping or None")) {
      if (nb::isinstance<Builder>(value)) {
        bodies.emplace_back(key, to_object<Builder>(value, {"attributes", key}, "a Builder"));
      } else {
        list.push_back(to_attribute(key, value, nullptr));
      }
    }
  }
  self.add_node(to_text(op, "op"), to_texts(inputs, "inputs"), to_texts(outputs, "outputs"), list,
                name.is_none() ? "" : to_text(name, "name"), bodies);
}

}  // namespace

void bind_builder(nb::module_& module) {
  nb::class_<Builder>(module, "Builder")
      .def(
          "__init__",
          [](Builder* self, nb::handle opset) {
            new (self) Builder(static_cast<int32_t>(to_int(opset, "opset", 1, INT32_MAX)));
          },
          any("opset"))
      .def(
          "add_input",
          [](const Builder& self, nb::handle name, nb::handle dtype, nb::handle shape) {
            self.add_input(to_port(name, dtype, shape));
          },
          any("name"), any("dtype"), any("shape"))
      .def(
          "add_output",
          [](const Builder& self, nb::handle name, nb::handle dtype, nb::handle shape) {
            self.add_output(to_port(name, dtype, shape));
          },
          any("name"), any("dtype") = nb::none(), any("shape") = nb::none())
      .def(
          "add_constant",
          [](const Builder& self, nb::handle name, nb::handle array) {
            self.add_constant(to_text(name, "name"), to_tensor(array, "array", nullptr));
          },
          any("name"), any("array"))
      .def("add_node", add_node, any("op"), any("inputs"), any("outputs"),
           any("attributes") = nb::none(), any("name") = nb::none())
      .def("finish", &Builder::finish);
}

}  // namespace backplane::python
