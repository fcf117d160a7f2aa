// Tensor and RaggedTensor.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "dlpack.hpp"
#include "objects.hpp"

namespace backplane::python {
namespace {

Tensor empty(nb::handle dtype, nb::handle shape, nb::handle device) {
  const DType type = to_dtype(dtype, "dtype");
  Shape dims;
  for (const nb::handle dim : to_list(shape, "shape", "a sequence of ints")) {
    dims.push_back(to_int(dim, {"shape", dims.size()}, 0));
  }
  const Device place = device.is_none() ? Device() : to_device(device);
  try {
    return unlocked([&] { return Tensor::empty(type, dims, place); });
  } catch (const Error& error) {
    if (error.status() != BP_INVALID) throw;
    Name("shape").wrong_value(std::string("is refused: ") + error.what());
  }
}

Tensor moved(const Tensor& tensor, const Device& device) {
  wait_for(tensor);
  return unlocked([&] { return tensor.to(device); });
}

nb::object to_numpy(const Tensor& tensor) {
  return call(imported("backplane._arrays", "to_numpy"), nb::cast(moved(tensor, {})));
}

nb::object to_array(const Tensor& tensor, nb::handle dtype, nb::handle copy) {
  const bool copies = !copy.is_none() && to_bool(copy, "copy");
  const Tensor host = moved(tensor, {});
  const nb::object shared = to_numpy(host);
  nb::object array = call(imported("numpy", copies ? "array" : "asarray"), shared, dtype);
  if (copy.is(Py_False)) {
    void* data = nullptr;
    if (!array.is(shared) || bp_tensor_data(tensor.get(), &data) != BP_OK) {
      Name("copy").wrong_value("is False, but another device or dtype needs a copy");
    }
  }
  return array;
}

void bind_ragged(nb::module_& module) {
  nb::class_<RaggedTensor>(module, "RaggedTensor")
      .def(
          "__init__",
          [](RaggedTensor* self, nb::handle values, nb::handle offsets) {
            const Tensor items = to_tensor(values, "values", nullptr);
            const Tensor starts = to_tensor(offsets, "offsets", nullptr);
            new (self) RaggedTensor(unlocked([&] { return RaggedTensor(items, starts); }));
          },
          any("values"), any("offsets"))
      .def_static(
          "from_padded",
          [](nb::handle padded, nb::handle lengths) {
            const Tensor rows = to_tensor(padded, "padded", nullptr);
            const Tensor counts = to_tensor(lengths, "lengths", nullptr);
            return unlocked([&] { return RaggedTensor::from_padded(rows, counts); });
          },
          any("padded"), any("lengths"))
      .def(
          "to_padded",
          [](const RaggedTensor& self, nb::handle fill) {
            const Tensor element = to_input(fill, "fill", nullptr);
            if (element && (element.size() != 1 || element.dtype() != self.values().dtype())) {
              Name("fill").wrong_value("must be one element of " +
                                       to_string(self.values().dtype()));
            }
            return unlocked(
                [&] { return self.to_padded(element ? element.to({}).data() : nullptr); });
          },
          any("fill") = nb::none())
      .def(
          "to",
          [](const RaggedTensor& self, nb::handle device) {
            const Device& place = to_device(device);
            return unlocked([&] { return self.to(place); });
          },
          any("device"))
      .def_prop_ro("values", &RaggedTensor::values)
      .def_prop_ro("offsets", &RaggedTensor::offsets);
}

void copy_from(const Tensor& self, nb::handle source) {
  const Tensor from = to_tensor(source, "source", nullptr);
  wait_for(from);
  wait_for(self);
  try {
    unlocked([&] { self.copy_from(from); });
  } catch (const Error& error) {
    throw Error(error.status(), std::string("'source': ") + error.what());
  }
}

}  // namespace

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def_static("empty", empty, any("dtype"), any("shape"), any("device") = nb::none())
      .def_static(
          "load",
          [](nb::handle path) {
            const std::string file = to_path(path, "path");
            return unlocked([&] { return Tensor::load(file); });
          },
          any("path"))
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("device", &Tensor::device)
      .def(
          "to",
          [](const Tensor& self, nb::handle device) { return moved(self, to_device(device)); },
          any("device"))
      .def("copy_from", copy_from, any("source"))
      .def("wait", wait_for)
      .def(
          "save",
          [](const Tensor& self, nb::handle path) {
            const std::string file = to_path(path, "path");
            wait_for(self);
            unlocked([&] { self.save(file); });
          },
          any("path"))
      .def("numpy", to_numpy)
      .def("__array__", to_array, any("dtype") = nb::none(), any("copy") = nb::none())
      .def("__dlpack__", to_capsule, nb::kw_only(), any("stream") = nb::none(),
           any("max_version") = nb::none(), any("dl_device") = nb::none(), any("copy") = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__repr__", [](const Tensor& self) {
        return nb::str("<Tensor {}{} on {}>")
            .format(to_string(self.dtype()), nb::list(to_tuple(self.shape())), self.device());
      });
  module.def(
      "from_dlpack",
      [](nb::handle value, nb::handle runtime) {
        if (runtime.is_none()) return to_tensor(value, "value", nullptr);
        const auto& taker = to_object<LoggedRuntime>(runtime, "runtime", "a Runtime or None");
        return to_tensor(value, "value", taker.runtime.get());
      },
      any("value"), any("runtime") = nb::none());
  bind_ragged(module);
}

}  // namespace backplane::python
