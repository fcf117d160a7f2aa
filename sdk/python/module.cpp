// The extension module. backplane/_native.pyi documents it.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>

#include "arguments.hpp"

namespace backplane::python {
namespace {

using namespace nb::literals;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

struct Cancel {
  int32_t flag = 0;
};

/// A Program or Context, with the runtime that takes in its tensors and keeps its log open.
template <class Runner>
struct Bound {
  Runtime runtime;
  Runner runner;
};

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void*) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      const nb::object type = nb::module_::import_("backplane._errors").attr("Error");
      PyErr_SetObject(type.ptr(), type(to_str(error.what()), error.status()).ptr());
    }
  });
}

Runtime::Log to_log(nb::handle callback) {
  if (callback.is_none()) return {};
  const std::shared_ptr<PyObject> shared(callback.inc_ref().ptr(), [](PyObject* object) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return [shared](bp_log_level level, const char* message) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    try {
      // The levels of the logging module, so that a Logger's `log` can be the callback.
      nb::handle(shared.get())(10 * (level + 1), to_str(message));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("Backplane's log callback");
    }
  };
}

Attribute to_attribute(const std::string& name, nb::handle value, const Runtime& runtime) {
  if (nb::isinstance<nb::str>(value)) return {name, to_text(value)};
  if (nb::hasattr(value, "__dlpack__")) return {name, to_tensor(value, runtime.get())};
  nb::list items;
  if (PySequence_Check(value.ptr()) != 0) {
    items.extend(value);
  } else {
    items.append(value);
  }
  const auto all = [&](auto test) {
    for (const nb::handle item : items) {
      if (test(item.ptr()) == 0) return false;
    }
    return true;
  };
  if (all(PyIndex_Check)) {
    Shape ints;
    for (const nb::handle item : items) ints.push_back(nb::cast<int64_t>(nb::int_(item)));
    return {name, ints};
  }
  if (all(PyNumber_Check)) return {name, nb::cast<std::vector<float>>(items)};
  if (all([](PyObject* item) { return PyUnicode_Check(item); }))
    return {name, nb::cast<std::vector<std::string>>(items)};
  throw nb::type_error(
      ("attribute '" + name + "' must be a number, a str, a list of either, or a tensor").c_str());
}

/// Tensors alone and no attributes, which needs none of the C++ wrapper's lists.
nb::object plain_op(const Runtime& runtime, const char* name, const nb::args& arguments) {
  std::array<const bp_tensor*, 4> inputs{};
  const size_t count = arguments.size();
  if (count > inputs.size()) return {};
  for (size_t i = 0; i < count; ++i) {
    const nb::handle argument = arguments[i];
    if (!nb::isinstance<Tensor>(argument)) return {};
    inputs[i] = nb::inst_ptr<Tensor>(argument)->get();
  }
  bp_tensor* output = nullptr;
  detail::check(unlocked([&] {
    return bp_op_run(runtime.get(), name, nullptr, 0, inputs.data(), count, &output, 1);
  }));
  return nb::cast(Tensor(output));
}

nb::object run_op(const Runtime& runtime, const char* name, const nb::args& arguments,
                  nb::handle outputs, const nb::kwargs& keywords) {
  if (outputs.is_none() && keywords.empty()) {
    if (nb::object result = plain_op(runtime, name, arguments); result.is_valid()) return result;
  }
  std::vector<Operand> inputs;
  for (const nb::handle argument : arguments) {
    if (nb::isinstance<RaggedTensor>(argument)) {
      inputs.emplace_back(nb::cast<const RaggedTensor&>(argument));
    } else {
      inputs.emplace_back(to_tensor(argument, runtime.get()));
    }
  }
  std::vector<Attribute> attributes;
  for (const auto& [key, value] : keywords)
    attributes.push_back(to_attribute(to_text(key), value, runtime));
  const size_t count = outputs.is_none() ? 1 : nb::cast<size_t>(outputs);
  const std::vector<Tensor> results =
      unlocked([&] { return runtime.op(name, inputs, attributes, count); });
  return outputs.is_none() ? nb::cast(results[0]) : nb::cast(results);
}

template <class Runner>
nb::list run(Bound<Runner>& self, nb::handle feed, nb::handle outputs, bool keep_on_device,
             bool wait, const Cancel* cancel, bool trace) {
  Inputs inputs;
  for (const nb::handle item : feed.attr("items")())
    inputs.emplace_back(to_text(item[0]), to_tensor(item[1], self.runtime.get()));
  RunOptions options;
  options.flags = (keep_on_device ? BP_RUN_KEEP_ON_DEVICE : 0) | (wait ? 0 : BP_RUN_ASYNC) |
                  (trace ? BP_RUN_TRACE : 0);
  options.cancel = cancel == nullptr ? nullptr : &cancel->flag;
  if (!outputs.is_none()) {
    for (const nb::handle output : outputs)
      options.outputs.push_back(to_output(output, self.runtime.get()));
  }
  nb::list results;
  for (const Tensor& result : unlocked([&] { return self.runner.run(inputs, options); })) {
    results.append(result ? nb::cast(result) : nb::none());
  }
  return results;
}

Model to_model(nb::handle model) {
  if (nb::isinstance<Model>(model)) return nb::cast<Model>(model);
  const std::string path = to_path(model);
  return unlocked([&] { return Model::load(path); });
}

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

void bind_devices(nb::module_& module) {
  nb::class_<bp_memory_usage>(module, "MemoryUsage")
      .def_ro("total", &bp_memory_usage::total)
      .def_ro("free", &bp_memory_usage::free)
      .def_ro("in_use", &bp_memory_usage::in_use)
      .def_ro("peak", &bp_memory_usage::peak);
  nb::class_<Device>(module, "Device")
      .def(nb::init<>())
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("id", [](const Device& self) { return to_str(self.info().id); })
      .def_prop_ro("description",
                   [](const Device& self) { return to_str(self.info().description); })
      .def("memory", &Device::memory, WithoutGil())
      .def("__repr__", [](const Device& self) { return "<Device " + self.name() + ">"; });
}

void bind_models(nb::module_& module) {
  nb::class_<Port>(module, "Port")
      .def_prop_ro("name", [](const Port& self) { return to_str(self.name); })
      .def_prop_ro("dtype", [](const Port& self) { return to_string(self.dtype); })
      .def_prop_ro("shape", port_shape)
      .def("__repr__", [](const Port& self) {
        return nb::str("<Port {!r} {} {}>")
            .format(to_str(self.name), to_string(self.dtype), port_shape(self));
      });
  nb::class_<Model>(module, "Model")
      .def_static(
          "load",
          [](nb::handle path, nb::handle options) {
            const std::string file = to_path(path);
            const Options list = to_options(options);
            return unlocked([&] { return Model::load(file, list); });
          },
          "path"_a, "options"_a = nb::none())
      .def_static(
          "parse",
          [](const nb::bytes& data, nb::handle folder, nb::handle options) {
            return Model::parse(data.data(), data.size(), folder.is_none() ? "" : to_path(folder),
                                to_options(options));
          },
          "data"_a, "folder"_a = nb::none(), "options"_a = nb::none())
      .def("select", &Model::select, "names"_a)
      .def_prop_ro("inputs", &Model::inputs)
      .def_prop_ro("outputs", &Model::outputs);
  nb::class_<Plan>(module, "Plan")
      .def(
          "report",
          [](const Plan& self, const std::string& format) {
            return to_str(self.report(to_format(format)));
          },
          "format"_a = "summary")
      .def("__str__", [](const Plan& self) { return to_str(self.report()); });
}

void bind_running(nb::module_& module) {
  nb::class_<Cancel>(module, "Cancel")
      .def(nb::init<>())
      .def("set", [](Cancel& self) { __atomic_store_n(&self.flag, 1, __ATOMIC_RELAXED); })
      .def("clear", [](Cancel& self) { __atomic_store_n(&self.flag, 0, __ATOMIC_RELAXED); });
  nb::class_<Bound<Program>>(module, "Program")
      .def(
          "run",
          [](Bound<Program>& self, nb::handle inputs, nb::handle outputs, bool keep, bool wait,
             const Cancel* cancel) {
            return run(self, inputs, outputs, keep, wait, cancel, false);
          },
          "inputs"_a, nb::kw_only(), "outputs"_a = nb::none(), "keep_on_device"_a = false,
          "wait"_a = true, "cancel"_a = nb::none())
      .def("plan", [](const Bound<Program>& self) { return self.runner.plan(); })
      .def_prop_ro("model", [](const Bound<Program>& self) { return self.runner.model(); });
  // A flag, under the GIL, keeps two Python threads from one context, which the C API leaves to its
  // caller.
  struct Guarded {
    Bound<Context> bound;
    bool in_use = false;
  };
  static constexpr auto with = [](Guarded& self, const auto& body) {
    if (std::exchange(self.in_use, true))
      throw Error(BP_INVALID, "another thread is using this context");
    const std::unique_ptr<bool, void (*)(bool*)> release(&self.in_use,
                                                         [](bool* flag) { *flag = false; });
    return body(self.bound);
  };
  nb::class_<Guarded>(module, "Context")
      .def(
          "__init__",
          [](Guarded* self, const Bound<Program>& program) {
            new (self) Guarded{{program.runtime, Context(program.runner)}};
          },
          "program"_a)
      .def(
          "run",
          [](Guarded& self, nb::handle inputs, nb::handle outputs, bool keep, bool wait,
             const Cancel* cancel, bool trace) {
            return with(self, [&](auto& bound) {
              return run(bound, inputs, outputs, keep, wait, cancel, trace);
            });
          },
          "inputs"_a, nb::kw_only(), "outputs"_a = nb::none(), "keep_on_device"_a = false,
          "wait"_a = true, "cancel"_a = nb::none(), "trace"_a = false)
      .def(
          "carry",
          [](Guarded& self, nb::handle output, nb::handle input) {
            with(self, [&](auto& bound) { bound.runner.carry(to_text(output), to_text(input)); });
          },
          "output"_a, "input"_a)
      .def(
          "use_stream",
          [](Guarded& self, const Device& device, uintptr_t stream) {
            with(self, [&](auto& bound) {
              // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has streams as integers.
              bound.runner.use_stream(device, reinterpret_cast<void*>(stream));
            });
          },
          "device"_a, "stream"_a)
      .def("trace", [](Guarded& self) {
        return with(self, [](auto& bound) { return bound.runner.trace(); });
      });
}

void bind_runtime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def(
          "__init__",
          [](Runtime* self, nb::handle options, nb::handle log) {
            new (self) Runtime(to_options(options), to_log(log));
          },
          "options"_a = nb::none(), "log"_a = nb::none())
      .def("devices", &Runtime::devices, "plugin"_a = "", WithoutGil())
      .def("device", &Runtime::device, "name"_a, WithoutGil())
      .def(
          "report",
          [](const Runtime& self, const std::string& format, bool open) {
            return to_str(unlocked([&] { return self.report(to_format(format), open); }));
          },
          "format"_a = "summary", "open"_a = false)
      .def(
          "ops",
          [](const Runtime& self, const std::string& device, const std::string& format) {
            return self.ops(device, to_format(format));
          },
          "device"_a, "format"_a = "summary", WithoutGil())
      .def(
          "supports",
          [](const Runtime& self, const std::string& device, const std::string& op,
             const std::vector<std::string>& names) {
            std::vector<DType> dtypes;
            for (const std::string& name : names) dtypes.push_back(to_dtype(name));
            return self.supports(device, op, dtypes);
          },
          "device"_a, "op"_a, "dtypes"_a, WithoutGil())
      .def("trim", &Runtime::trim, WithoutGil())
      .def(
          "plan",
          [](const Runtime& self, nb::handle source, nb::handle options, nb::handle target) {
            const Model model = to_model(source);
            const Options list = to_options(options);
            const std::string file = target.is_none() ? "" : to_path(target);
            return unlocked([&] { return self.plan(model, list, file); });
          },
          "model"_a, "options"_a = nb::none(), "target"_a = nb::none())
      .def(
          "compile",
          [](const Runtime& self, nb::handle source, const std::string& devices,
             nb::handle options) {
            const Model model = to_model(source);
            const Options list = to_options(options);
            return Bound<Program>{self,
                                  unlocked([&] { return self.compile(model, devices, list); })};
          },
          "model"_a, "devices"_a = "", "options"_a = nb::none())
      .def("op", run_op, "name"_a, "inputs"_a, "outputs"_a = nb::none(), "attributes"_a);
}

}  // namespace
}  // namespace backplane::python

NB_MODULE(_native, module) {
  using namespace backplane::python;
  // Objects may be released in any order, or not at all.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("__version__") = bp_version();
  bind_devices(module);
  bind_runtime(module);
  bind_tensors(module);
  bind_models(module);
  bind_running(module);
}
