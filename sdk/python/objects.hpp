// The objects that keep a log callback alive, in a form that Python's collector can follow.
#pragma once

#include <array>

#include "arguments.hpp"

namespace backplane::python {

/// The one owner of its callback.
struct LoggedRuntime {
  LoggedRuntime(const Options& options, nb::handle callback)
      : log(callback), runtime(unlocked([&, sink = callback.is_none() ? nullptr : log.sink] {
          return Runtime(options, sink ? queue_log(sink) : nullptr);
        })) {}

  PyObject* referent() const { return log.sink->callback.ptr(); }
  void clear() const { log.clear(); }

  struct Log {
    explicit Log(nb::handle callback) { sink->callback = callback.inc_ref(); }
    Log(const Log&) = delete;
    Log& operator=(const Log&) = delete;
    ~Log() {
      clear();
      sink->callback.dec_ref();
    }
    void clear() const {
      shielded(Py_DecRef, std::exchange(sink->callback, nb::none().release()).ptr());
    }

    std::shared_ptr<LogSink> sink = std::make_shared<LogSink>();
  } log;
  Runtime runtime;
};

/// A Device, Program or Context, with the Python Runtime that takes in its tensors and has its log.
template <class T>
struct Bound {
  const bp_runtime* runtime() const { return nb::inst_ptr<LoggedRuntime>(owner)->runtime.get(); }
  PyObject* referent() const { return owner.ptr(); }
  /// Every cycle through this passes through something of the runtime's, and is broken there.
  void clear() const {}

  nb::object owner;  ///< Null for `Device()`.
  T value;
};

/// Declares a class with `referent` and `clear`, which the collector calls.
template <class T>
nb::class_<T> collected_class(nb::module_& module, const char* name) {
  const traverseproc traverse = [](PyObject* self, visitproc visit, void* arg) {
    Py_VISIT(Py_TYPE(self));
    if (nb::inst_ready(self)) Py_VISIT(nb::inst_ptr<T>(self)->referent());
    return 0;
  };
  const inquiry clear = [](PyObject* self) {
    if (nb::inst_ready(self)) nb::inst_ptr<T>(self)->clear();
    return 0;
  };
  const std::array<PyType_Slot, 3> slots{{{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                                          {Py_tp_clear, reinterpret_cast<void*>(clear)},
                                          {0, nullptr}}};
  return {module, name, nb::type_slots(slots.data()), nb::is_weak_referenceable()};
}

inline const Device& to_device(nb::handle device) {
  return to_object<Bound<Device>>(device, "device", "a Device, such as runtime.device(name)").value;
}

/// Adds Tensor, RaggedTensor and from_dlpack.
void bind_tensors(nb::module_& module);
/// Adds Model, Plan and their records.
void bind_models(nb::module_& module);
/// Adds Builder.
void bind_builder(nb::module_& module);
/// Adds Cancel, Profile, Program and Context.
void bind_running(nb::module_& module);
/// Runtime.op
nb::object run_op(const LoggedRuntime& self, nb::handle op, const nb::args& arguments,
                  nb::handle outputs, const nb::kwargs& keywords);

}  // namespace backplane::python
