#include "dlpack.hpp"

#include <dlpack/dlpack.h>

#include <array>
#include <cstring>
#include <optional>

namespace backplane::python {
namespace {

using Versioned = DLManagedTensorVersioned;
using Pair = std::pair<int32_t, int32_t>;

/// The names of the protocol's capsules, before and after a consumer takes them.
template <class Managed>
struct Capsule {
  static constexpr bool kVersioned = std::is_same_v<Managed, Versioned>;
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

/// Wraps a tensor in DLPack's struct from before version 1, or in the current one. A producer's
/// deleter may take the GIL, and the library calls it from any thread.
template <class To, class From>
To* wrap(From* from) {
  auto* to = new To();
  to->manager_ctx = from;
  to->deleter = [](To* self) {
    auto* inner = static_cast<From*>(self->manager_ctx);
    if (inner->deleter != nullptr && Py_IsInitialized() != 0) shielded(inner->deleter, inner);
    delete self;
  };
  if constexpr (Capsule<To>::kVersioned && Capsule<From>::kVersioned) {
    to->version = from->version;
    if (from->version.major != DLPACK_MAJOR_VERSION) return to;  // The rest may differ.
    to->flags = from->flags;
  } else if constexpr (Capsule<To>::kVersioned) {
    to->version = {DLPACK_MAJOR_VERSION, 0};
  }
  std::memcpy(&to->dl_tensor, &from->dl_tensor, sizeof(DLTensor));
  return to;
}

/// Null unless the capsule is of this kind.
template <class Managed>
Versioned* take(nb::handle capsule) {
  Managed* managed = Capsule<Managed>::peek(capsule.ptr());
  if (managed == nullptr) return nullptr;
  auto* wrapped = wrap<Versioned>(managed);
  PyCapsule_SetName(capsule.ptr(), Capsule<Managed>::kUsed);
  return wrapped;
}

/// Made once and never released, so that an import builds none of them.
struct Words {
  static PyObject* word(const char* text) {
    return checked(PyUnicode_InternFromString, text).release().ptr();
  }
  template <class... Items>
  static PyObject* tuple(Items... items) {
    return nb::make_tuple(items...).release().ptr();
  }

  nb::handle dlpack = word("__dlpack__");
  nb::handle device = word("__dlpack_device__");
  nb::handle stream = word("stream");
  nb::handle max_version = word("max_version");
  nb::handle version = tuple(1, 0);
  nb::handle no_arguments = tuple();
};

const Words& words() {
  static const Words made;
  return made;
}

/// Null if the object lacks it.
nb::object method(nb::handle value, nb::handle name) {
  PyObject* found = shielded(PyObject_GetAttr, value.ptr(), name.ptr());
  if (found != nullptr) return nb::steal(found);
  if (PyErr_ExceptionMatches(PyExc_AttributeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return {};
}

/// Null if the function does not take these keywords.
nb::object offer(nb::handle function,
                 std::initializer_list<std::pair<nb::handle, nb::handle>> keywords) {
  const nb::dict given;
  for (const auto& [key, value] : keywords) given[key] = value;
  PyObject* result =
      shielded(PyObject_Call, function.ptr(), words().no_arguments.ptr(), given.ptr());
  if (result != nullptr) return nb::steal(result);
  if (PyErr_ExceptionMatches(PyExc_TypeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return {};
}

/// Older producers take fewer keywords. One that takes no stream works on the default one.
nb::object ask_for_capsule(nb::handle dlpack, intptr_t* stream) {
  const Words& word = words();
  nb::object capsule;
  if (stream != nullptr) {
    const nb::int_ number(*stream);
    capsule = offer(dlpack, {{word.stream, number}, {word.max_version, word.version}});
    if (!capsule.is_valid()) capsule = offer(dlpack, {{word.stream, number}});
    if (!capsule.is_valid()) *stream = 0;
  }
  if (!capsule.is_valid()) capsule = offer(dlpack, {{word.max_version, word.version}});
  return capsule.is_valid() ? capsule : call(dlpack);
}

Pair to_pair(nb::handle value, const Name& name) {
  const nb::list items = to_list(value, name, "a pair of ints");
  if (items.size() != 2) name.wrong_value("must be a pair of ints");
  return {to_int(items[0], name, INT32_MIN, INT32_MAX),
          to_int(items[1], name, INT32_MIN, INT32_MAX)};
}

/// Managed memory may have a device's work queued on it, and only a runtime can wait for that.
const bp_runtime* runtime_for_managed_memory() {
  static const auto* runtime = new Runtime;
  return runtime->get();
}

/// One tensor's way in.
class Import {
 public:
  Import(nb::handle value, const Name& name, const bp_runtime* runtime)
      : name_(name), value_(value), dlpack_(method(value, words().dlpack)) {
    if (!dlpack_.is_valid()) {
      name.wrong_type(value, "a Tensor, a NumPy array or another object with __dlpack__");
    }
    const nb::object device = method(value, words().device);
    const auto [type, id] =
        device.is_valid() ? to_pair(call(device), "__dlpack_device__()") : Pair(kDLCPU, 0);
    if (runtime == nullptr && type == kDLCUDAManaged) runtime = runtime_for_managed_memory();
    bp_tensor* made = nullptr;
    const bp_status status = bp_tensor_import(runtime, type, id, produce, this, &made);
    if (raised_) report_producers_failure();
    if (status != BP_OK) throw Error(status, name.text() + ": " + bp_last_error());
    tensor = Tensor(made);
  }

  /// Whether the producer or the library has made a copy.
  bool is_copy() const {
    if (tensor.bytes() == 0) return false;
    return copied_ || (dlpack_device(tensor).first == kDLCPU && tensor.data() != start_);
  }

  Tensor tensor;

 private:
  [[noreturn]] void report_producers_failure() const {
    try {
      std::rethrow_exception(raised_);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_BufferError)) throw;
      const nb::object type = imported("backplane._errors", "UnsharedError");
      const nb::object reason = checked(PyObject_Str, error.value().ptr());
      const nb::str message = nb::str("{}: {}").format(to_str(name_.text()), reason);
      PyErr_SetObject(type.ptr(), call(type, message, nb::int_(int{BP_INVALID})).ptr());
    }
    throw nb::python_error();
  }

  /// NumPy 1 refuses to export what is read-only, so the flag goes around it.
  nb::object capsule(intptr_t* stream) {
    try {
      return ask_for_capsule(dlpack_, stream);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_BufferError)) throw;
      const nb::object view = call(imported("backplane._arrays", "without_read_only_flag"), value_);
      if (view.is_none()) throw;
      read_only_ = true;
      return ask_for_capsule(method(view, words().dlpack), stream);
    }
  }

  static Versioned* produce(void* user, intptr_t* stream) {
    auto& self = *static_cast<Import*>(user);
    try {
      const nb::object capsule = self.capsule(stream);
      Versioned* managed = take<Versioned>(capsule);
      if (managed == nullptr) managed = take<DLManagedTensor>(capsule);
      if (managed == nullptr) self.name_.wrong_type(capsule, "exported as a DLPack capsule");
      if (self.read_only_) managed->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
      self.start_ = static_cast<char*>(managed->dl_tensor.data) + managed->dl_tensor.byte_offset;
      self.copied_ = (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED) != 0;
      return managed;
    } catch (...) {
      self.raised_ = std::current_exception();
      return nullptr;
    }
  }

  const Name& name_;
  nb::handle value_;
  nb::object dlpack_;
  std::exception_ptr raised_;
  const void* start_ = nullptr;
  bool copied_ = false;
  bool read_only_ = false;
};

/// Nothing if the caller is to wait.
std::optional<intptr_t> to_stream(nb::handle stream, int32_t device_type) {
  // oneAPI's libraries pass their own queue objects.
  if (stream.is_none() || device_type == kDLOneAPI) return std::nullopt;
  const int64_t number = to_int(stream, "stream", -1);
  if (device_type != kDLCPU) return number;
  if (number != -1) Name("stream").wrong_value("must be None for host memory");
  return std::nullopt;
}

}  // namespace

Tensor to_tensor(nb::handle value, const Name& name, const bp_runtime* runtime) {
  if (nb::isinstance<Tensor>(value)) return to_object<Tensor>(value, name, "a Tensor with data");
  return Import(value, name, runtime).tensor;
}

Tensor to_input(nb::handle value, const Name& name, const bp_runtime* runtime) {
  return value.is_none() ? Tensor() : to_tensor(value, name, runtime);
}

Tensor to_output(nb::handle value, const Name& name, const bp_runtime* runtime) {
  if (value.is_none() || nb::isinstance<Tensor>(value)) return to_input(value, name, runtime);
  const Import import(value, name, runtime);
  if (import.is_copy()) name.wrong_value("must be C-contiguous, aligned and shared without a copy");
  return import.tensor;
}

void wait_for(const Tensor& tensor) {
  if (bp_tensor_was_queued(tensor.get()) != 0) abandonable([tensor] { tensor.wait(); });
}

Pair dlpack_device(const Tensor& tensor) {
  Pair device;
  detail::check(bp_tensor_dlpack_device(tensor.get(), &device.first, &device.second));
  return device;
}

nb::object to_capsule(Tensor tensor, nb::handle stream, nb::handle max_version,
                      nb::handle dl_device, nb::handle copy) {
  const bool versioned = !max_version.is_none() && to_pair(max_version, "max_version").first >= 1;
  const bool copies = !copy.is_none() && to_bool(copy, "copy");
  Pair own;
  const bool typed = bp_tensor_dlpack_device(tensor.get(), &own.first, &own.second) == BP_OK;
  if (!typed && dl_device.is_none()) throw nb::buffer_error(bp_last_error());
  const Pair wanted = dl_device.is_none() ? own : to_pair(dl_device, "dl_device");
  const bool moves = !typed || wanted != own;
  if (moves && (wanted.first != kDLCPU || copy.is(Py_False))) {
    throw nb::buffer_error("the tensor is on another device than 'dl_device'");
  }
  const std::optional<intptr_t> consumer = to_stream(stream, wanted.first);
  if (!consumer || copies) wait_for(tensor);
  if (moves) {
    const Tensor source = std::exchange(tensor, Tensor::empty(tensor.dtype(), tensor.shape()));
    unlocked([&] { tensor.copy_from(source); });
  }
  const uint32_t flags =
      (copies && !moves ? BP_EXPORT_COPY : 0) | (consumer ? BP_EXPORT_STREAM : 0);
  using Owned = std::unique_ptr<Versioned, void (*)(Versioned*)>;
  Owned managed = unlocked([&] {
    auto* made =
        detail::result<Versioned*>(bp_tensor_export, tensor.get(), flags, consumer.value_or(0));
    return Owned(made, made->deleter);
  });
  if (moves) managed->flags |= DLPACK_FLAG_BITMASK_IS_COPIED;
  if (versioned) return Capsule<Versioned>::make(managed.release());
  if ((managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0) {
    throw nb::buffer_error(
        "the tensor is read-only, which DLPack before version 1 cannot say; pass "
        "max_version=(1, 0) or copy=True");
  }
  auto* old = wrap<DLManagedTensor>(managed.get());
  std::ignore = managed.release();
  return Capsule<DLManagedTensor>::make(old);
}

}  // namespace backplane::python
