// A header-only C++17 wrapper over backplane.h, which states the rules of each call.
// Copies of an object share it. Failures throw backplane::Error.
#ifndef BACKPLANE_BACKPLANE_HPP
#define BACKPLANE_BACKPLANE_HPP

#include <backplane/backplane.h>

#include <algorithm>
#include <chrono>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <ostream>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

namespace backplane {

/// A failed call.
class Error : public std::runtime_error {
 public:
  Error(bp_status status, const std::string& message) : runtime_error(message), status_(status) {}
  bp_status status() const { return status_; }

 private:
  bp_status status_;
};

/// An element type. Widths below 8 bits are packed, as in ONNX.
enum class DType : bp_dtype {
  f32 = BP_F32,
  f64 = BP_F64,
  f16 = BP_F16,
  bf16 = BP_BF16,
  i8 = BP_I8,
  i16 = BP_I16,
  i32 = BP_I32,
  i64 = BP_I64,
  u8 = BP_U8,
  u16 = BP_U16,
  u32 = BP_U32,
  u64 = BP_U64,
  boolean = BP_BOOL,
  f8e4m3fn = BP_F8E4M3FN,
  f8e4m3fnuz = BP_F8E4M3FNUZ,
  f8e5m2 = BP_F8E5M2,
  f8e5m2fnuz = BP_F8E5M2FNUZ,
  f8e8m0 = BP_F8E8M0,
  f6e2m3 = BP_F6E2M3,
  f6e3m2 = BP_F6E3M2,
  f4e2m1 = BP_F4E2M1,
  i4 = BP_I4,
  u4 = BP_U4,
  i2 = BP_I2,
  u2 = BP_U2,
};

/// The form of a report: see bp_format.
enum class Format : bp_format {
  summary = BP_FORMAT_SUMMARY,
  json = BP_FORMAT_JSON,
  nodes = BP_FORMAT_NODES,
  dot = BP_FORMAT_DOT,
};

using Shape = std::vector<int64_t>;
/// Keys and values: `{{"device", "cuda,cpu"}, {"strict", "on"}}`.
using Options = std::vector<std::pair<std::string, std::string>>;

/// "f32", "i64" and so on.
inline std::string to_string(DType dtype) {
  const char* name = bp_dtype_name(static_cast<bp_dtype>(dtype));
  return name == nullptr ? "?" : name;
}

/// The dtype of a C++ arithmetic type.
template <class T>
constexpr DType dtype_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no dtype matches this type");
  constexpr bool sign = std::is_signed_v<T>;
  if (std::is_same_v<std::remove_cv_t<T>, bool>) return DType::boolean;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? DType::f32 : DType::f64;
  if (sizeof(T) == 1) return sign ? DType::i8 : DType::u8;
  if (sizeof(T) == 2) return sign ? DType::i16 : DType::u16;
  if (sizeof(T) == 4) return sign ? DType::i32 : DType::u32;
  return sign ? DType::i64 : DType::u64;
}

namespace detail {

inline void check(bp_status status) {
  if (status != BP_OK) throw Error(status, bp_last_error());
}

/// Calls a C function whose last argument receives its result.
template <class Result, class Function, class... Args>
Result result(Function function, Args... args) {
  Result out{};
  check(function(args..., &out));
  return out;
}

template <class Function, class... Args>
std::string text(Function function, Args... args) {
  const std::unique_ptr<char, void (*)(char*)> owned(result<char*>(function, args...),
                                                     bp_text_release);
  return owned.get();
}

/// The same for a struct that starts with its size.
template <class Struct, class Function, class... Args>
Struct sized(Function function, Args... args) {
  Struct out{};
  out.size = sizeof out;
  check(function(args..., &out));
  return out;
}

inline std::vector<bp_option> raw(const Options& options) {
  std::vector<bp_option> list;
  for (const auto& [key, value] : options) list.push_back({key.c_str(), value.c_str()});
  return list;
}

inline std::vector<const char*> raw(const std::vector<std::string>& strings) {
  std::vector<const char*> list;
  for (const std::string& item : strings) list.push_back(item.c_str());
  return list;
}

template <class T, void (*Release)(T*)>
class Handle {
 public:
  Handle() = default;
  /// Takes over an object of the C API.
  explicit Handle(T* object) {
    if (object != nullptr) object_.reset(object, Release);
  }
  /// Refers to an object that `owner` keeps alive.
  Handle(const std::shared_ptr<void>& owner, T* object) : object_(owner, object) {}
  /// For calls to the C API.
  T* get() const { return object_.get(); }
  explicit operator bool() const { return object_ != nullptr; }

 private:
  std::shared_ptr<T> object_;
};

using RuntimeHandle = Handle<bp_runtime, bp_runtime_release>;

}  // namespace detail

/// A device of a runtime's view. The default is host memory, which needs no runtime.
class Device {
 public:
  Device() = default;

  /// "plugin:number"
  const std::string& name() const { return name_; }
  /// Its id, dtypes and size. Opens nothing.
  bp_device info() const { return detail::sized<bp_device>(bp_device_get, runtime(), c_name()); }
  /// Opens the device.
  bp_memory_usage memory() const {
    return detail::sized<bp_memory_usage>(bp_device_memory, runtime(), c_name());
  }
  /// For calls to the C API.
  bp_runtime* runtime() const { return runtime_.get(); }

 private:
  friend class Runtime;
  Device(detail::RuntimeHandle runtime, std::string name)
      : runtime_(std::move(runtime)), name_(std::move(name)) {}
  const char* c_name() const { return name_.c_str(); }

  detail::RuntimeHandle runtime_;
  std::string name_ = "cpu:0";
};

/// A dense row-major array on one device. The default is no tensor: an optional input left out.
class Tensor : public detail::Handle<bp_tensor, bp_tensor_release> {
 public:
  using Handle::Handle;

  /// Leaves the elements unset.
  static Tensor empty(DType dtype, const Shape& shape, const Device& device = {}) {
    return Tensor(detail::result<bp_tensor*>(bp_tensor_create, device.runtime(),
                                             device.name().c_str(), static_cast<bp_dtype>(dtype),
                                             shape.data(), shape.size()));
  }
  /// Copies the elements into host memory.
  template <class T>
  static Tensor from(const std::vector<T>& elements, const Shape& shape) {
    Tensor tensor = empty(dtype_of<T>(), shape);
    if (tensor.size() != elements.size()) {
      throw Error(BP_INVALID, "the shape has " + std::to_string(tensor.size()) + " elements, but " +
                                  std::to_string(elements.size()) + " were given");
    }
    std::copy(elements.begin(), elements.end(), tensor.data<T>());
    return tensor;
  }
  /// Uses the caller's memory, which must outlive the tensor and its copies.
  static Tensor wrap(void* data, DType dtype, const Shape& shape, const Device& device = {}) {
    return Tensor(detail::result<bp_tensor*>(bp_tensor_wrap, device.runtime(),
                                             device.name().c_str(), static_cast<bp_dtype>(dtype),
                                             shape.data(), shape.size(), data, nullptr, nullptr));
  }
  /// Reads a .npy or .pb file.
  static Tensor load(const std::string& path) {
    return Tensor(detail::result<bp_tensor*>(bp_tensor_load, path.c_str()));
  }

  DType dtype() const { return static_cast<DType>(bp_tensor_dtype(get())); }
  Shape shape() const {
    const int64_t* dims = bp_tensor_shape(get());
    return {dims, dims + bp_tensor_rank(get())};
  }
  /// The number of elements.
  size_t size() const {
    size_t count = 1;
    const int64_t* dims = bp_tensor_shape(get());
    for (size_t i = 0; i < bp_tensor_rank(get()); ++i) count *= static_cast<size_t>(dims[i]);
    return count;
  }
  size_t bytes() const { return bp_tensor_bytes(get()); }
  /// The name of its device.
  std::string device() const { return bp_tensor_device(get()); }

  /// The elements of a tensor in host memory. T must be void or match the dtype.
  template <class T = void>
  T* data() const {
    if constexpr (!std::is_void_v<T>) {
      if (dtype() != dtype_of<T>()) {
        throw Error(BP_INVALID, "a tensor of " + to_string(dtype()) + " cannot be read as " +
                                    to_string(dtype_of<T>()));
      }
    }
    return static_cast<T*>(detail::result<void*>(bp_tensor_data, get()));
  }
  /// A copy of the elements, from any device.
  template <class T>
  std::vector<T> to_vector() const {
    const Tensor host = to({});
    const T* elements = host.data<T>();
    return std::vector<T>(elements, elements + size());
  }
  /// A copy on the device, or the same memory if it is already there.
  Tensor to(const Device& device) const {
    return Tensor(
        detail::result<bp_tensor*>(bp_tensor_to, device.runtime(), get(), device.name().c_str()));
  }
  /// Fills this tensor from one of the same dtype and shape.
  void copy_from(const Tensor& source) const { detail::check(bp_tensor_copy(source.get(), get())); }
  /// Waits for queued work on the tensor.
  void wait() const { detail::check(bp_tensor_wait(get())); }
  /// Writes a .npy file, or a TensorProto if the path ends in ".pb".
  void save(const std::string& path) const { detail::check(bp_tensor_save(get(), path.c_str())); }
};

namespace detail {

/// Takes over each new tensor in `slots`. If that fails midway, the rest are released.
inline void adopt(bp_tensor* const* slots, Tensor* tensors, size_t count) {
  size_t i = 0;
  try {
    for (; i < count; ++i) {
      if (!tensors[i]) tensors[i] = Tensor(slots[i]);
    }
  } catch (...) {
    while (++i < count) {
      if (!tensors[i]) bp_tensor_release(slots[i]);
    }
    throw;
  }
}

}  // namespace detail

/// Rows of different lengths on one device. Row i is values[offsets[i] : offsets[i + 1]].
class RaggedTensor : public detail::Handle<bp_ragged, bp_ragged_release> {
 public:
  using Handle::Handle;
  RaggedTensor(const Tensor& values, const Tensor& offsets)
      : Handle(detail::result<bp_ragged*>(bp_ragged_create, values.get(), offsets.get())) {}

  /// Takes the first lengths[i] items of row i.
  static RaggedTensor from_padded(const Tensor& padded, const Tensor& lengths) {
    return RaggedTensor(
        detail::result<bp_ragged*>(bp_ragged_from_padded, padded.get(), lengths.get()));
  }
  /// The padded rows and their lengths. `fill` points at one element; null means zero.
  std::pair<Tensor, Tensor> to_padded(const void* fill = nullptr) const {
    return two(bp_ragged_to_padded, fill);
  }
  /// Moves both parts.
  RaggedTensor to(const Device& device) const {
    return RaggedTensor(
        detail::result<bp_ragged*>(bp_ragged_to, device.runtime(), get(), device.name().c_str()));
  }
  Tensor values() const { return two(bp_ragged_parts).first; }
  Tensor offsets() const { return two(bp_ragged_parts).second; }

 private:
  template <class Function, class... Args>
  std::pair<Tensor, Tensor> two(Function function, Args... args) const {
    bp_tensor* slots[2] = {};
    Tensor parts[2];
    detail::check(function(get(), args..., &slots[0], &slots[1]));
    detail::adopt(slots, parts, 2);
    return {parts[0], parts[1]};
  }
};

/// An input or output of a model.
struct Port {
  std::string name;
  DType dtype = DType::f32;            ///< 0 for an output that the file gives no type.
  bool has_shape = false;              ///< Whether the file gives a rank.
  Shape shape;                         ///< -1 for a dimension that may vary.
  std::vector<std::string> dim_names;  ///< "" for a dimension without a name.
};

/// A parsed ONNX file.
class Model : public detail::Handle<bp_model, bp_model_release> {
 public:
  using Handle::Handle;

  static Model load(const std::string& path, const Options& options = {}) {
    return Model(detail::result<bp_model*>(bp_model_load, path.c_str(), detail::raw(options).data(),
                                           options.size()));
  }
  /// Parses a copy of the bytes. External data is looked for under `folder`.
  static Model parse(const void* bytes, size_t size, const std::string& folder = "",
                     const Options& options = {}) {
    return Model(detail::result<bp_model*>(bp_model_parse, bytes, size,
                                           folder.empty() ? nullptr : folder.c_str(),
                                           detail::raw(options).data(), options.size()));
  }

  /// The same model with these values as its outputs, and only the inputs that they need.
  Model select(const std::vector<std::string>& names) const {
    return Model(
        detail::result<bp_model*>(bp_model_select, get(), detail::raw(names).data(), names.size()));
  }
  std::vector<Port> inputs() const { return ports(bp_model_num_inputs(get()), bp_model_input); }
  std::vector<Port> outputs() const { return ports(bp_model_num_outputs(get()), bp_model_output); }
  /// The inputs that have a default. A run may feed them too.
  std::vector<Port> optional_inputs() const {
    return ports(bp_model_num_optional_inputs(get()), bp_model_optional_input);
  }

 private:
  std::vector<Port> ports(size_t count, decltype(&bp_model_input) describe) const {
    std::vector<Port> list;
    for (size_t i = 0; i < count; ++i) {
      const auto port = detail::sized<bp_port>(describe, get(), i);
      const int32_t rank = std::max(port.rank, 0);
      list.push_back({port.name, static_cast<DType>(port.dtype), port.rank >= 0,
                      Shape(port.shape, port.shape + rank),
                      std::vector<std::string>(port.dim_names, port.dim_names + rank)});
    }
    return list;
  }
};

/// Where each node runs, and why. Printing it gives the summary.
class Plan : public detail::Handle<bp_plan, bp_plan_release> {
 public:
  using Handle::Handle;

  std::string report(Format format = Format::summary) const {
    return detail::text(bp_plan_report, get(), static_cast<bp_format>(format));
  }
  friend std::ostream& operator<<(std::ostream& out, const Plan& plan) {
    return out << plan.report();
  }
};

/// A run's inputs, by name.
using Inputs = std::vector<std::pair<std::string, Tensor>>;

/// A flag that stops the runs that were given it. Any thread may use it.
class Cancel {
 public:
  void set() const { bp_cancel_store(flag_.get(), 1); }
  void clear() const { bp_cancel_store(flag_.get(), 0); }
  /// For RunOptions::cancel. It is valid while a copy of this object lives.
  const int32_t* get() const { return flag_.get(); }

 private:
  std::shared_ptr<int32_t> flag_ = std::make_shared<int32_t>(0);
};

/// See bp_priority.
enum class Priority : bp_priority {
  low = BP_PRIORITY_LOW,
  normal = BP_PRIORITY_NORMAL,
  high = BP_PRIORITY_HIGH,
};

/// The less common arguments of a run: see bp_run.
struct RunOptions {
  uint32_t flags = 0;  ///< BP_RUN_*
  /// Tensors to fill, in the model's order. Those missing are made by the run.
  std::vector<Tensor> outputs;
  const int32_t* cancel = nullptr;  ///< From Cancel::get.
  Priority priority = Priority::normal;
  std::optional<std::chrono::steady_clock::time_point> deadline = std::nullopt;
};

namespace detail {

/// On Linux, steady_clock is CLOCK_MONOTONIC.
inline int64_t deadline_ns(const RunOptions& options) {
  if (!options.deadline) return 0;
  return std::max<int64_t>(std::chrono::nanoseconds(options.deadline->time_since_epoch()).count(),
                           1);
}

template <class Function, class Object>
std::vector<Tensor> run(Function function, Object* object, const Model& model, const Inputs& inputs,
                        const RunOptions& options) {
  std::vector<const char*> names;
  std::vector<const bp_tensor*> tensors;
  for (const auto& [name, tensor] : inputs) {
    names.push_back(name.c_str());
    tensors.push_back(tensor.get());
  }
  std::vector<Tensor> outputs = options.outputs;
  outputs.resize(std::max(outputs.size(), bp_model_num_outputs(model.get())));
  std::vector<bp_tensor*> slots;
  for (const Tensor& output : outputs) slots.push_back(output.get());
  const bp_run arguments{
      sizeof(bp_run),      inputs.size(),  names.data(),
      tensors.data(),      slots.size(),   slots.data(),
      options.flags,       options.cancel, static_cast<bp_priority>(options.priority),
      deadline_ns(options)};
  check(function(object, &arguments));
  adopt(slots.data(), outputs.data(), slots.size());
  return outputs;
}

}  // namespace detail

/// A model made ready to run. Any number of threads may run it at once.
class Program : public detail::Handle<bp_program, bp_program_release> {
 public:
  Program() = default;

  /// The outputs, in the model's order.
  std::vector<Tensor> run(const Inputs& inputs, const RunOptions& options = {}) const {
    return detail::run(bp_program_run, get(), model_, inputs, options);
  }
  Plan plan() const { return Plan(detail::result<bp_plan*>(bp_program_plan, get())); }
  const Model& model() const { return model_; }

 private:
  friend class Runtime;
  Program(bp_program* program, Model model) : Handle(program), model_(std::move(model)) {}

  Model model_;
};

/// One thread's arena, queues and carried state.
class Context : public detail::Handle<bp_context, bp_context_release> {
 public:
  Context() = default;
  explicit Context(const Program& program)
      : Handle(detail::result<bp_context*>(bp_context_create, program.get())),
        model_(program.model()) {}

  std::vector<Tensor> run(const Inputs& inputs, const RunOptions& options = {}) {
    return detail::run(bp_context_run, get(), model_, inputs, options);
  }
  /// Keeps an output as that input of the next run: a KV cache.
  void carry(const std::string& output, const std::string& input) {
    detail::check(bp_context_carry(get(), output.c_str(), input.c_str()));
  }
  /// Keeps a copy of the tensor for the runs that leave the input out. An empty one unbinds it.
  void bind(const std::string& input, const Tensor& tensor) {
    detail::check(bp_context_bind(get(), input.c_str(), tensor.get()));
  }
  /// A copy of what is carried to the input.
  Tensor state(const std::string& input) {
    return Tensor(detail::result<bp_tensor*>(bp_context_state, get(), input.c_str()));
  }
  /// Cuts these carried inputs, or all of them, back to a length.
  void truncate(int64_t length, int64_t axis = -2, const std::vector<std::string>& inputs = {}) {
    detail::check(bp_context_truncate(get(), pointers(inputs).data(), inputs.size(), axis, length));
  }
  /// Row i of these carried inputs, or of all of them, becomes what row indices[i] was.
  void reorder(const std::vector<int64_t>& indices, int64_t axis = 0,
               const std::vector<std::string>& inputs = {}) {
    detail::check(bp_context_reorder(get(), pointers(inputs).data(), inputs.size(), axis,
                                     indices.data(), indices.size()));
  }
  /// Carries and binds what another context of the program does, with a copy of its state.
  void copy_state(Context& source) { detail::check(bp_context_copy_state(get(), source.get())); }
  /// Puts this context's work for the device on the application's own stream.
  void use_stream(const Device& device, void* stream) {
    detail::check(bp_context_use_stream(get(), device.name().c_str(), stream));
  }
  /// The latest run with BP_RUN_TRACE, as Chrome trace JSON.
  std::string trace() const { return detail::text(bp_context_trace, get()); }

 private:
  static std::vector<const char*> pointers(const std::vector<std::string>& names) {
    std::vector<const char*> all;
    all.reserve(names.size());
    for (const std::string& name : names) all.push_back(name.c_str());
    return all;
  }

  Model model_;
};

namespace detail {
class RawAttributes;
}

/// An attribute of an op: `{"axis", 1}`, `{"mode", "mean"}`, `{"perm", {1, 0}}`.
class Attribute {
 public:
  template <class Number, std::enable_if_t<std::is_arithmetic_v<Number>, int> = 0>
  Attribute(std::string name, Number value) : Attribute(std::move(name), std::vector{value}) {}
  template <class Number>
  Attribute(std::string name, std::initializer_list<Number> values)
      : Attribute(std::move(name), std::vector(values)) {}
  template <class Item>
  Attribute(std::string name, const std::vector<Item>& values) : name_(std::move(name)) {
    if constexpr (std::is_integral_v<Item>) {
      ints_.assign(values.begin(), values.end());
    } else if constexpr (std::is_floating_point_v<Item>) {
      floats_.assign(values.begin(), values.end());
    } else {
      strings_.assign(values.begin(), values.end());
    }
  }
  Attribute(std::string name, std::string value)
      : name_(std::move(name)), strings_{std::move(value)} {}
  Attribute(std::string name, DType value) : Attribute(std::move(name), static_cast<int>(value)) {}
  Attribute(std::string name, Tensor value) : name_(std::move(name)), tensor_(std::move(value)) {}

 private:
  friend class detail::RawAttributes;

  std::string name_;
  std::vector<int64_t> ints_;
  std::vector<float> floats_;
  std::vector<std::string> strings_;
  Tensor tensor_;
};

/// Attributes as the C API takes them. It points into its argument.
class detail::RawAttributes {
 public:
  explicit RawAttributes(const std::vector<Attribute>& attributes) {
    const auto first = [](const auto& items) { return items.empty() ? nullptr : items.data(); };
    for (const Attribute& a : attributes) {
      list_.push_back({a.name_.c_str(), a.ints_.size() + a.floats_.size() + a.strings_.size(),
                       first(a.ints_), first(a.floats_),
                       first(strings_.emplace_back(raw(a.strings_))), a.tensor_.get()});
    }
  }
  const bp_op_attribute* data() const { return list_.data(); }

 private:
  std::vector<std::vector<const char*>> strings_;
  std::vector<bp_op_attribute> list_;
};

/// An input of a single op. A ragged tensor stands for two: its values, then its offsets.
class Operand {
 public:
  Operand(Tensor tensor) : parts_{std::move(tensor)} {}
  Operand(const RaggedTensor& ragged) : parts_{ragged.values(), ragged.offsets()} {}

 private:
  friend class Runtime;

  std::vector<Tensor> parts_;
};

/// Plugins, devices, options and one thread pool.
class Runtime {
 public:
  /// Receives the log, from any thread. It must not throw.
  using Log = std::function<void(bp_log_level level, const char* message)>;

  explicit Runtime(const Options& options = {}, Log log = {}) {
    const auto state = std::make_shared<State>();
    state->log = std::move(log);
    const bp_log_callback forward = [](void* user, bp_log_level level, const char* message) {
      static_cast<State*>(user)->log(level, message);
    };
    state->handle = detail::RuntimeHandle(
        detail::result<bp_runtime*>(bp_runtime_create, detail::raw(options).data(), options.size(),
                                    state->log ? forward : nullptr, state.get()));
    handle_ = detail::RuntimeHandle(state, state->handle.get());
  }
  explicit Runtime(std::initializer_list<Options::value_type> options, Log log = {})
      : Runtime(Options(options), std::move(log)) {}

  /// For calls to the C API.
  bp_runtime* get() const { return handle_.get(); }

  /// The devices of one plugin, or of all.
  std::vector<Device> devices(const std::string& plugin = "") const {
    const char* filter = plugin.empty() ? nullptr : plugin.c_str();
    size_t count = detail::result<size_t>(bp_device_list, get(), filter, nullptr, size_t{0});
    std::vector<const char*> names(count);
    detail::check(bp_device_list(get(), filter, names.data(), names.size(), &count));
    std::vector<Device> list;
    for (const char* name : names) list.push_back({handle_, name});
    return list;
  }
  /// By name: "cuda:1", or "cuda" for its first.
  Device device(const std::string& name) const {
    return {handle_, detail::sized<bp_device>(bp_device_get, get(), name.c_str()).name};
  }
  /// The device view and each plugin's state. `open` adds free memory, by opening the devices.
  std::string report(Format format = Format::summary, bool open = false) const {
    return detail::text(bp_runtime_report, get(), static_cast<bp_format>(format), open ? 1 : 0);
  }
  /// A device's op-by-dtype table; as JSON, a target file.
  std::string ops(const std::string& device, Format format = Format::summary) const {
    return detail::text(bp_device_ops, get(), device.c_str(), static_cast<bp_format>(format));
  }
  /// Whether the device declares the op, with these dtypes for its type variables.
  bool supports(const std::string& device, const std::string& op,
                const std::vector<DType>& dtypes) const {
    std::vector<bp_dtype> numbers;
    for (const DType dtype : dtypes) numbers.push_back(static_cast<bp_dtype>(dtype));
    return detail::result<int>(bp_device_supports, get(), device.c_str(), op.c_str(),
                               numbers.data(), numbers.size()) != 0;
  }
  /// Frees idle memory.
  void trim() const { detail::check(bp_runtime_trim(get())); }

  /// Places a model without opening a device. `target` is a plugin's name or a target file.
  Plan plan(const Model& model, const Options& options = {}, const std::string& target = "") const {
    return Plan(detail::result<bp_plan*>(bp_plan_create, get(), model.get(),
                                         target.empty() ? nullptr : target.c_str(),
                                         detail::raw(options).data(), options.size()));
  }
  /// Makes a model ready to run on a list of devices such as "cuda,cpu". An empty list leaves the
  /// choice to the option "device".
  Program compile(const Model& model, const std::string& devices = "", Options options = {}) const {
    if (!devices.empty()) options.emplace_back("device", devices);
    return {detail::result<bp_program*>(bp_program_create, get(), model.get(),
                                        detail::raw(options).data(), options.size()),
            model};
  }
  Program compile(const std::string& path, const std::string& devices = "",
                  Options options = {}) const {
    return compile(Model::load(path), devices, std::move(options));
  }

  /// Runs one op where its inputs are, and returns its first output.
  Tensor op(const std::string& name, const std::vector<Operand>& inputs,
            const std::vector<Attribute>& attributes = {}) const {
    return op(name, inputs, attributes, 1).front();
  }
  /// The same for an op with several outputs.
  std::vector<Tensor> op(const std::string& name, const std::vector<Operand>& inputs,
                         const std::vector<Attribute>& attributes, size_t num_outputs) const {
    std::vector<const bp_tensor*> tensors;
    for (const Operand& input : inputs) {
      for (const Tensor& part : input.parts_) tensors.push_back(part.get());
    }
    const detail::RawAttributes list(attributes);
    std::vector<bp_tensor*> slots(num_outputs);
    std::vector<Tensor> outputs(num_outputs);
    detail::check(bp_op_run(get(), name.c_str(), list.data(), attributes.size(), tensors.data(),
                            tensors.size(), slots.data(), slots.size()));
    detail::adopt(slots.data(), outputs.data(), slots.size());
    return outputs;
  }

 private:
  /// The runtime is released first, and then no longer calls the log.
  struct State {
    Log log;
    detail::RuntimeHandle handle;
  };

  detail::RuntimeHandle handle_;
};

}  // namespace backplane

#endif
