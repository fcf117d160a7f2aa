// Tensors, and their way in and out by DLPack.
#include <dlpack/dlpack.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.hpp"

namespace backplane::python {
namespace {

using namespace nb::literals;

/// The names of the protocol's capsules, before and after a consumer takes them.
template <class Managed>
struct Capsule {
  static constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
  static constexpr const char* kName = kVersioned ? "dltensor_versioned" : "dltensor";
  static constexpr const char* kUsed = kVersioned ? "used_dltensor_versioned" : "used_dltensor";

  static Managed* peek(PyObject* capsule) {
    if (PyCapsule_IsValid(capsule, kName) == 0) return nullptr;
    return static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName));
  }

  static nb::object make(Managed* managed) {
    PyObject* capsule = PyCapsule_New(managed, kName, [](PyObject* self) {
      if (Managed* untaken = peek(self)) untaken->deleter(untaken);
    });
    if (capsule != nullptr) return nb::steal(capsule);
    managed->deleter(managed);
    throw nb::python_error();
  }
};

/// Moves a tensor between DLPack's struct from before version 1 and the current one.
template <class To, class From>
std::unique_ptr<To> adapt(From* from) {
  auto to = std::make_unique<To>();
  to->dl_tensor = from->dl_tensor;
  to->manager_ctx = from;
  to->deleter = [](To* self) {
    auto* inner = static_cast<From*>(self->manager_ctx);
    if (inner->deleter != nullptr) inner->deleter(inner);
    delete self;
  };
  return to;
}

nb::object ask_for_capsule(nb::handle value) {
  if (!nb::hasattr(value, "__dlpack__")) {
    throw nb::type_error(
        nb::str("expected a Tensor, a NumPy array or another object with __dlpack__, not {}")
            .format(nb::type_name(value.type()))
            .c_str());
  }
  try {
    return value.attr("__dlpack__")("max_version"_a = nb::make_tuple(1, 0));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
  }
  return value.attr("__dlpack__")();
}

DLManagedTensorVersioned* share(const Tensor& tensor) {
  return unlocked(
      [&] { return detail::result<DLManagedTensorVersioned*>(bp_tensor_to_dlpack, tensor.get()); });
}

std::pair<int, int> dlpack_device(const Tensor& tensor) {
  DLManagedTensorVersioned* managed = share(tensor);
  const DLDevice device = managed->dl_tensor.device;
  managed->deleter(managed);
  return {device.device_type, device.device_id};
}

// The tensor is complete when it is shared, so any stream may use it.
nb::object to_capsule(Tensor tensor, nb::handle /*stream*/,
                      std::optional<std::pair<int, int>> max_version,
                      std::optional<std::pair<int, int>> device, std::optional<bool> copy) {
  const bool moves = device && *device != dlpack_device(tensor);
  if (moves && (device->first != kDLCPU || copy == false))
    throw nb::buffer_error("the tensor is on another device");
  if (moves || copy == true) {
    if (!moves && dlpack_device(tensor).first != kDLCPU)
      throw nb::buffer_error("copy=True works only into host memory");
    const Tensor source = std::exchange(tensor, Tensor::empty(tensor.dtype(), tensor.shape()));
    unlocked([&] { tensor.copy_from(source); });
  }
  DLManagedTensorVersioned* managed = share(tensor);
  if (max_version && max_version->first >= 1)
    return Capsule<DLManagedTensorVersioned>::make(managed);
  return Capsule<DLManagedTensor>::make(adapt<DLManagedTensor>(managed).release());
}

nb::object to_numpy(const Tensor& tensor) {
  return nb::module_::import_("numpy").attr("from_dlpack")(unlocked([&] { return tensor.to({}); }));
}

void bind_ragged(nb::module_& module) {
  nb::class_<RaggedTensor>(module, "RaggedTensor")
      .def(
          "__init__",
          [](RaggedTensor* self, nb::handle values, nb::handle offsets) {
            new (self) RaggedTensor(to_tensor(values, nullptr), to_tensor(offsets, nullptr));
          },
          "values"_a, "offsets"_a)
      .def_static(
          "from_padded",
          [](nb::handle padded, nb::handle lengths) {
            return RaggedTensor::from_padded(to_tensor(padded, nullptr),
                                             to_tensor(lengths, nullptr));
          },
          "padded"_a, "lengths"_a)
      .def(
          "to_padded",
          [](const RaggedTensor& self, nb::handle fill) {
            const Tensor element = to_tensor(fill, nullptr);
            if (element && (element.size() != 1 || element.dtype() != self.values().dtype())) {
              throw Error(BP_INVALID,
                          "`fill` must be one element of " + to_string(self.values().dtype()));
            }
            return self.to_padded(element ? element.to({}).data() : nullptr);
          },
          "fill"_a = nb::none())
      .def("to", &RaggedTensor::to, "device"_a, nb::call_guard<nb::gil_scoped_release>())
      .def_prop_ro("values", &RaggedTensor::values)
      .def_prop_ro("offsets", &RaggedTensor::offsets);
}

}  // namespace

Tensor to_tensor(nb::handle value, const bp_runtime* runtime) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<const Tensor&>(value);
  if (value.is_none()) return {};
  const nb::object capsule = ask_for_capsule(value);
  std::unique_ptr<DLManagedTensorVersioned> adapter;
  auto* managed = Capsule<DLManagedTensorVersioned>::peek(capsule.ptr());
  if (managed == nullptr) {
    auto* old = Capsule<DLManagedTensor>::peek(capsule.ptr());
    if (old == nullptr) throw nb::type_error("__dlpack__ did not return a DLPack capsule");
    adapter = adapt<DLManagedTensorVersioned>(old);
    adapter->version = {DLPACK_MAJOR_VERSION, 0};
  }
  const char* used =
      adapter ? Capsule<DLManagedTensor>::kUsed : Capsule<DLManagedTensorVersioned>::kUsed;
  auto* tensor =
      detail::result<bp_tensor*>(bp_tensor_from_dlpack, runtime, adapter ? adapter.get() : managed);
  std::ignore = adapter.release();
  PyCapsule_SetName(capsule.ptr(), used);
  return Tensor(tensor);
}

Tensor to_output(nb::handle value, const bp_runtime* runtime) {
  Tensor tensor = to_tensor(value, runtime);
  if (!tensor || nb::isinstance<Tensor>(value) || dlpack_device(tensor).first != kDLCPU)
    return tensor;
  // Two imports of memory that had to be copied have different addresses.
  if (tensor.bytes() > 0 && tensor.data() != to_tensor(value, runtime).data()) {
    throw Error(BP_INVALID, "an array to fill must be C-contiguous and aligned");
  }
  return tensor;
}

void bind_tensors(nb::module_& module) {
  const auto without_gil = nb::call_guard<nb::gil_scoped_release>();
  nb::class_<Tensor>(module, "Tensor")
      .def_static(
          "empty",
          [](const std::string& dtype, const Shape& shape, const std::optional<Device>& device) {
            return Tensor::empty(to_dtype(dtype), shape, device.value_or(Device()));
          },
          "dtype"_a, "shape"_a, "device"_a = nb::none(), without_gil)
      .def_static(
          "load", [](nb::handle path) { return Tensor::load(to_path(path)); }, "path"_a)
      .def_prop_ro("dtype", [](const Tensor& self) { return to_string(self.dtype()); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("device", &Tensor::device)
      .def("to", &Tensor::to, "device"_a, without_gil)
      .def(
          "copy_from",
          [](const Tensor& self, nb::handle source) {
            const Tensor from = to_tensor(source, nullptr);
            unlocked([&] { self.copy_from(from); });
          },
          "source"_a)
      .def("wait", &Tensor::wait, without_gil)
      .def(
          "save", [](const Tensor& self, nb::handle path) { self.save(to_path(path)); }, "path"_a)
      .def("numpy", to_numpy)
      .def(
          "__array__",
          [](const Tensor& self, nb::handle dtype, nb::handle copy) {
            return nb::module_::import_("numpy").attr(copy.is(Py_True) ? "array" : "asarray")(
                to_numpy(self), dtype);
          },
          "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack__", to_capsule, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", dlpack_device)
      .def("__repr__", [](const Tensor& self) {
        return nb::str("<Tensor {}{} on {}>")
            .format(to_string(self.dtype()), self.shape(), self.device());
      });
  module.def(
      "from_dlpack",
      [](nb::handle value, const Runtime* runtime) {
        return to_tensor(value, runtime == nullptr ? nullptr : runtime->get());
      },
      "value"_a, "runtime"_a = nb::none());
  bind_ragged(module);
}

}  // namespace backplane::python
