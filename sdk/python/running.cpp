// Running programs and single ops.
#include <nanobind/stl/string.h>

#include <backplane/profile.hpp>
#include <cmath>

#include "attributes.hpp"
#include "dlpack.hpp"
#include "objects.hpp"

namespace backplane::python {
namespace {

constexpr int64_t kMostOutputs = int64_t{1} << 20;

/// A flag, under the GIL, keeps two Python threads from one context, which the C API leaves to its
/// caller.
struct GuardedContext : Bound<Context> {
  template <class Body>
  auto use(const Body& body) {
    if (std::exchange(in_use, true))
      throw Error(BP_INVALID, "another thread is using this context");
    const std::unique_ptr<bool, void (*)(bool*)> done(&in_use, [](bool* flag) { *flag = false; });
    return body();
  }

  size_t num_outputs = 0;
  bool in_use = false;
};

nb::list to_results(const std::vector<Tensor>& tensors) {
  nb::list results;
  for (const Tensor& tensor : tensors) results.append(tensor ? nb::cast(tensor) : nb::none());
  return results;
}

/// Whether the op may be one kernel that outlasts a person's patience. Only products cost much more
/// than a pass over their operands, and at this size they take milliseconds.
bool may_take_long(std::string_view op, const bp_tensor* first, const bp_tensor* second) {
  constexpr double kLargeProductOfBytes = 0x1p42;
  const double product =
      static_cast<double>(bp_tensor_bytes(first)) * static_cast<double>(bp_tensor_bytes(second));
  if (product < kLargeProductOfBytes) return false;
  constexpr std::array kProducts{"MatMul",    "Gemm", "Einsum", "Conv",
                                 "Attention", "LSTM", "GRU",    "RNN"};
  return std::ranges::any_of(
      kProducts, [&](const char* word) { return op.find(word) != std::string_view::npos; });
}

/// Tensors alone and no attributes, which needs none of the C++ wrapper's lists.
nb::object plain_op(const Runtime& runtime, const std::string& name, const nb::args& arguments) {
  std::array<const bp_tensor*, 4> inputs{};
  const size_t count = arguments.size();
  if (count > inputs.size()) return {};
  for (size_t i = 0; i < count; ++i) {
    const nb::handle argument = arguments[i];
    if (!nb::isinstance<Tensor>(argument) || !nb::inst_ready(argument)) return {};
    inputs[i] = nb::inst_ptr<Tensor>(argument)->get();
  }
  if (may_take_long(name, inputs[0], inputs[1])) return {};
  return nb::cast(unlocked([&] {
    bp_tensor* output = nullptr;
    detail::check(
        bp_op_run(runtime.get(), name.c_str(), nullptr, 0, inputs.data(), count, &output, 1));
    return Tensor(output);
  }));
}

struct RunArguments {
  nb::handle inputs;
  nb::handle outputs;
  nb::handle keep_on_device;
  nb::handle wait;
  nb::handle cancel;
  nb::handle deadline;
  nb::handle priority;
  nb::handle trace;
};

std::vector<Tensor> to_outputs(nb::handle outputs, size_t most, const bp_runtime* runtime) {
  constexpr const char* kExpected = "a list with an array or None for each output";
  std::vector<Tensor> tensors;
  if (outputs.is_none()) return tensors;
  // An array is a sequence of its rows.
  if (!PyList_Check(outputs.ptr()) && has_attribute(outputs, "__dlpack__")) {
    Name("outputs").wrong_type(outputs, kExpected);
  }
  const nb::list items = to_list(outputs, "outputs", kExpected);
  if (items.size() > most) {
    Name("outputs").wrong_value("has " + std::to_string(items.size()) +
                                " items, but the model has " + std::to_string(most));
  }
  for (const nb::handle item : items) {
    tensors.push_back(to_output(item, {"outputs", tensors.size()}, runtime));
  }
  return tensors;
}

double to_real(nb::handle number, const Name& name, const char* expected) {
  if (PyBool_Check(number.ptr()) || !has_attribute(number, "__float__"))
    name.wrong_type(number, expected);
  const double value = PyFloat_AsDouble(checked(PyNumber_Float, number.ptr()).ptr());
  if (std::isnan(value)) name.wrong_value("is NaN");
  return value;
}

/// time.monotonic() reads the same clock as steady_clock.
std::chrono::steady_clock::time_point to_deadline(nb::handle deadline) {
  constexpr double kLatest = 9e9;
  const double seconds = to_real(deadline, "deadline", "a time from time.monotonic(), or None");
  return std::chrono::steady_clock::time_point(
      std::chrono::nanoseconds(static_cast<int64_t>(std::clamp(seconds, 0.0, kLatest) * 1e9)));
}

Priority to_priority(nb::handle priority) {
  const std::string word = to_text(priority, "priority");
  if (word == "normal") return Priority::normal;
  if (word != "low" && word != "high")
    Name("priority").wrong_value("must be 'low', 'normal' or 'high'");
  return word == "low" ? Priority::low : Priority::high;
}

template <class Runner>
nb::list run(Bound<Runner>& self, size_t num_outputs, const RunArguments& given) {
  RunOptions options;
  options.flags = (to_bool(given.keep_on_device, "keep_on_device") ? BP_RUN_KEEP_ON_DEVICE : 0) |
                  (to_bool(given.wait, "wait") ? 0 : BP_RUN_ASYNC) |
                  (to_bool(given.trace, "trace") ? BP_RUN_TRACE : 0);
  if (!given.cancel.is_none()) {
    options.cancel = to_object<Cancel>(given.cancel, "cancel", "a Cancel or None").get();
  }
  options.priority = to_priority(given.priority);
  if (!given.deadline.is_none()) options.deadline = to_deadline(given.deadline);
  Inputs inputs;
  for (const auto& [key, value] :
       to_items(given.inputs, "inputs", "a mapping of names to arrays")) {
    inputs.emplace_back(key, to_input(value, {"inputs", key}, self.runtime()));
  }
  options.outputs = to_outputs(given.outputs, num_outputs, self.runtime());
  return to_results(unlocked([&] { return self.value.run(inputs, options); }));
}

size_t count_outputs(const Program& program) { return bp_model_num_outputs(program.model().get()); }

std::vector<std::string> to_names(nb::handle inputs) {
  constexpr const char* kExpected = "a list of names, or None";
  std::vector<std::string> names;
  if (inputs.is_none()) return names;
  if (PyUnicode_Check(inputs.ptr())) Name("inputs").wrong_type(inputs, kExpected);
  for (const nb::handle item : to_list(inputs, "inputs", kExpected)) {
    names.push_back(to_text(item, {"inputs", names.size()}));
  }
  if (names.empty()) Name("inputs").wrong_value("is empty; None means all the carried inputs");
  return names;
}

void bind_state(nb::class_<GuardedContext>& context) {
  context
      .def(
          "bind",
          [](GuardedContext& self, nb::handle input, nb::handle tensor) {
            const std::string name = to_text(input, "input");
            const Tensor given = to_input(tensor, "tensor", self.runtime());
            self.use([&] { unlocked([&] { self.value.bind(name, given); }); });
          },
          any("input"), any("tensor"))
      .def(
          "state",
          [](GuardedContext& self, nb::handle input) {
            const std::string name = to_text(input, "input");
            return self.use([&] { return unlocked([&] { return self.value.state(name); }); });
          },
          any("input"))
      .def(
          "truncate",
          [](GuardedContext& self, nb::handle length, nb::handle axis, nb::handle inputs) {
            const int64_t kept = to_int(length, "length", 0);
            const int64_t along = to_int(axis, "axis");
            const std::vector<std::string> names = to_names(inputs);
            self.use([&] { unlocked([&] { self.value.truncate(kept, along, names); }); });
          },
          any("length"), nb::kw_only(), any("axis") = -2, any("inputs") = nb::none())
      .def(
          "reorder",
          [](GuardedContext& self, nb::handle indices, nb::handle axis, nb::handle inputs) {
            std::vector<int64_t> rows;
            for (const nb::handle item : to_list(indices, "indices", "a list of integers")) {
              rows.push_back(to_int(item, {"indices", rows.size()}));
            }
            const int64_t along = to_int(axis, "axis");
            const std::vector<std::string> names = to_names(inputs);
            self.use([&] { unlocked([&] { self.value.reorder(rows, along, names); }); });
          },
          any("indices"), nb::kw_only(), any("axis") = 0, any("inputs") = nb::none())
      .def(
          "copy_state",
          [](GuardedContext& self, nb::handle source) {
            auto& other = to_object<GuardedContext>(source, "source", "a Context");
            if (&other == &self) return;
            self.use(
                [&] { other.use([&] { unlocked([&] { self.value.copy_state(other.value); }); }); });
          },
          any("source"));
}

void bind_context(nb::module_& module) {
  auto context = collected_class<GuardedContext>(module, "Context");
  bind_state(context);
  context
      .def(
          "__init__",
          [](GuardedContext* self, nb::handle program) {
            const auto& [owner, value] = to_object<Bound<Program>>(program, "program", "a Program");
            new (self) GuardedContext{{owner, Context(value)}, count_outputs(value)};
          },
          any("program"))
      .def(
          "run",
          [](GuardedContext& self, nb::handle inputs, nb::handle outputs, nb::handle keep,
             nb::handle wait, nb::handle cancel, nb::handle deadline, nb::handle priority,
             nb::handle trace) {
            return self.use([&] {
              return run(self, self.num_outputs,
                         {inputs, outputs, keep, wait, cancel, deadline, priority, trace});
            });
          },
          any("inputs"), nb::kw_only(), any("outputs") = nb::none(), any("keep_on_device") = false,
          any("wait") = true, any("cancel") = nb::none(), any("deadline") = nb::none(),
          any("priority") = "normal", any("trace") = false)
      .def(
          "carry",
          [](GuardedContext& self, nb::handle output, nb::handle input) {
            const std::string from = to_text(output, "output");
            const std::string to = to_text(input, "input");
            self.use([&] { unlocked([&] { self.value.carry(from, to); }); });
          },
          any("output"), any("input"))
      .def(
          "use_stream",
          [](GuardedContext& self, nb::handle device, nb::handle stream) {
            const Device& place = to_device(device);
            // NOLINTNEXTLINE(performance-no-int-to-ptr): Python has streams as integers.
            void* native = reinterpret_cast<void*>(to_int(stream, "stream", 0));
            self.use([&] { unlocked([&] { self.value.use_stream(place, native); }); });
          },
          any("device"), any("stream"))
      .def("trace",
           [](GuardedContext& self) { return self.use([&] { return self.value.trace(); }); })
      .def("profile",
           [](GuardedContext& self) { return self.use([&] { return Profile(self.value); }); });
}

void bind_profile(nb::module_& module) {
  nb::class_<Profile>(module, "Profile")
      .def(
          "add",
          [](Profile& self, nb::handle more) {
            self.add(to_object<Profile>(more, "more", "a Profile"));
          },
          any("more"))
      .def(
          "report",
          [](const Profile& self, nb::handle format, nb::handle untraced_ms) {
            return to_str(self.report(to_format(format, Format::nodes),
                                      to_real(untraced_ms, "untraced_ms", "a number")));
          },
          any("format") = "summary", nb::kw_only(), any("untraced_ms") = 0)
      .def_prop_ro("multiply_adds", &Profile::multiply_adds)
      .def("__str__", [](const Profile& self) { return to_str(self.report()); });
}

}  // namespace

nb::object run_op(const LoggedRuntime& self, nb::handle op, const nb::args& arguments,
                  nb::handle outputs, const nb::kwargs& keywords) {
  const Runtime& runtime = self.runtime;
  const std::string name = to_text(op, "name");
  if (outputs.is_none() && keywords.empty()) {
    if (nb::object result = plain_op(runtime, name, arguments); result.is_valid()) return result;
  }
  const size_t count = outputs.is_none() ? 1 : to_int(outputs, "outputs", 1, kMostOutputs);
  std::vector<Operand> inputs;
  std::array<const bp_tensor*, 2> leading{};
  for (const nb::handle argument : arguments) {
    const Name place("inputs", inputs.size());
    if (nb::isinstance<RaggedTensor>(argument)) {
      inputs.emplace_back(to_object<RaggedTensor>(argument, place, "a RaggedTensor with data"));
      continue;
    }
    Tensor tensor = to_input(argument, place, runtime.get());
    if (inputs.size() < leading.size()) leading[inputs.size()] = tensor.get();
    inputs.emplace_back(std::move(tensor));
  }
  std::vector<Attribute> attributes;
  for (const auto& [key, value] : keywords) {
    attributes.push_back(to_attribute(to_text(key, "attributes"), value, runtime.get()));
  }
  const std::vector<Tensor> results =
      may_take_long(name, leading[0], leading[1])
          ? abandonable([=] { return runtime.op(name, inputs, attributes, count); })
          : unlocked([&] { return runtime.op(name, inputs, attributes, count); });
  return outputs.is_none() ? nb::cast(results[0]) : to_results(results);
}

void bind_running(nb::module_& module) {
  nb::class_<Cancel>(module, "Cancel")
      .def(nb::init<>())
      .def("set", &Cancel::set)
      .def("clear", &Cancel::clear);
  bind_profile(module);
  collected_class<Bound<Program>>(module, "Program")
      .def(
          "run",
          [](Bound<Program>& self, nb::handle inputs, nb::handle outputs, nb::handle keep,
             nb::handle wait, nb::handle cancel, nb::handle deadline, nb::handle priority) {
            return run(self, count_outputs(self.value),
                       {inputs, outputs, keep, wait, cancel, deadline, priority, Py_False});
          },
          any("inputs"), nb::kw_only(), any("outputs") = nb::none(), any("keep_on_device") = false,
          any("wait") = true, any("cancel") = nb::none(), any("deadline") = nb::none(),
          any("priority") = "normal")
      .def("plan", [](const Bound<Program>& self) { return self.value.plan(); })
      .def_prop_ro("model", [](const Bound<Program>& self) { return self.value.model(); });
  bind_context(module);
}

}  // namespace backplane::python
