// The extension module, with runtimes and devices. backplane/_native.pyi documents it.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "objects.hpp"

namespace backplane::python {
namespace {

using Self = nb::pointer_and_handle<LoggedRuntime>;

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const char* kind = error.status() == BP_INVALID ? "InvalidError" : "Error";
      const nb::object type = imported("backplane._errors", kind);
      PyErr_SetObject(type.ptr(), call(type, to_str(error.what()), nb::int_(error.status())).ptr());
    }
  });
}

Model to_model(nb::handle model) {
  if (!PyUnicode_Check(model.ptr()) && !PyBytes_Check(model.ptr()) &&
      !has_attribute(model, "__fspath__")) {
    return to_object<Model>(model, "model", "a Model or a path");
  }
  const std::string path = to_path(model, "model");
  return unlocked([&] { return Model::load(path); });
}

void bind_devices(nb::module_& module) {
  using Own = Bound<Device>;
  nb::class_<bp_memory_usage>(module, "MemoryUsage")
      .def_ro("total", &bp_memory_usage::total)
      .def_ro("free", &bp_memory_usage::free)
      .def_ro("in_use", &bp_memory_usage::in_use)
      .def_ro("peak", &bp_memory_usage::peak);
  collected_class<Own>(module, "Device")
      .def(nb::init<>())
      .def_prop_ro("name", [](const Own& self) { return self.value.name(); })
      .def_prop_ro("id", [](const Own& self) { return to_str(self.value.info().id); })
      .def_prop_ro("description",
                   [](const Own& self) { return to_str(self.value.info().description); })
      .def("memory", [](const Own& self) { return unlocked([&] { return self.value.memory(); }); })
      .def("__repr__", [](const Own& self) { return "<Device " + self.value.name() + ">"; });
}

nb::list list_devices(Self self, nb::handle plugin) {
  const std::string name = to_text(plugin, "plugin");
  nb::list devices;
  for (const Device& device : unlocked([&] { return self.p->runtime.devices(name); })) {
    devices.append(Bound<Device>{nb::borrow(self.h), device});
  }
  return devices;
}

Bound<Device> find_device(Self self, nb::handle name) {
  const std::string text = to_text(name, "name");
  return {nb::borrow(self.h), unlocked([&] { return self.p->runtime.device(text); })};
}

nb::str report_devices(const LoggedRuntime& self, nb::handle format, nb::handle open) {
  const Format form = to_format(format, Format::json);
  const bool opens = to_bool(open, "open");
  return to_str(unlocked([&] { return self.runtime.report(form, opens); }));
}

nb::str report_ops(const LoggedRuntime& self, nb::handle device, nb::handle format) {
  const std::string name = to_text(device, "device");
  const Format form = to_format(format, Format::json);
  return to_str(unlocked([&] { return self.runtime.ops(name, form); }));
}

bool supports(const LoggedRuntime& self, nb::handle device, nb::handle op, nb::handle dtypes) {
  const std::string device_name = to_text(device, "device");
  const std::string op_name = to_text(op, "op");
  std::vector<DType> list;
  for (const nb::handle dtype : to_list(dtypes, "dtypes", "a sequence of str")) {
    list.push_back(to_dtype(dtype, {"dtypes", list.size()}));
  }
  return unlocked([&] { return self.runtime.supports(device_name, op_name, list); });
}

Plan plan(const LoggedRuntime& self, nb::handle source, nb::handle options, nb::handle target) {
  const Options list = to_options(options);
  const std::string file = target.is_none() ? "" : to_path(target, "target");
  const Model model = to_model(source);
  return unlocked([&] { return self.runtime.plan(model, list, file); });
}

Bound<Program> compile(Self self, nb::handle source, nb::handle devices, nb::handle options) {
  const std::string names = to_text(devices, "devices");
  const Options list = to_options(options);
  const Model model = to_model(source);
  return {nb::borrow(self.h),
          unlocked([&] { return self.p->runtime.compile(model, names, list); })};
}

void bind_runtime(nb::module_& module) {
  collected_class<LoggedRuntime>(module, "Runtime")
      .def(
          "__init__",
          [](LoggedRuntime* self, nb::handle options, nb::handle log) {
            if (!log.is_none() && PyCallable_Check(log.ptr()) == 0) {
              Name("log").wrong_type(log, "a callable or None");
            }
            new (self) LoggedRuntime(to_options(options), log);
          },
          any("options") = nb::none(), any("log") = nb::none())
      .def("devices", list_devices, any("plugin") = "")
      .def("device", find_device, any("name"))
      .def("report", report_devices, any("format") = "summary", any("open") = false)
      .def("ops", report_ops, any("device"), any("format") = "summary")
      .def("supports", supports, any("device"), any("op"), any("dtypes"))
      .def("trim", [](const LoggedRuntime& self) { unlocked([&] { self.runtime.trim(); }); })
      .def("plan", plan, any("model"), any("options") = nb::none(), any("target") = nb::none())
      .def("compile", compile, any("model"), any("devices") = "", any("options") = nb::none())
      .def("op", run_op, any("name"), nb::arg("inputs"), any("outputs") = nb::none(),
           nb::arg("attributes"));
}

}  // namespace
}  // namespace backplane::python

NB_MODULE(_native, module) {
  using namespace backplane::python;
  // Objects may be released in any order, or not at all.
  nb::set_leak_warnings(false);
  note_main_thread();
  translate_errors();
  module.attr("__version__") = bp_version();
  for (const nb::handle folder : call(imported("backplane._plugins", "installed_folders"))) {
    backplane::detail::check(bp_add_plugin_folder(to_path(folder, "folder").c_str()));
  }
  bind_devices(module);
  bind_runtime(module);
  bind_tensors(module);
  bind_models(module);
  bind_builder(module);
  bind_running(module);
}
