// A header-only C++17 helper over plugin.h. It builds the tables, and turns exceptions into
// statuses. plugin.h states the rules of each stage; this header adds none.
#ifndef BACKPLANE_PLUGIN_HPP
#define BACKPLANE_PLUGIN_HPP

#include <backplane/plugin.h>

#include <atomic>
#include <cstring>
#include <exception>
#include <functional>
#include <initializer_list>
#include <list>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace backplane::plugin {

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

/// The width of one element in bits.
constexpr size_t bits(DType dtype) {
  constexpr unsigned char widths[] = {0, 32, 8, 8, 16, 16, 32, 64, 0, 8, 16, 64, 32, 64, 0,
                                      0, 16, 8, 8, 8,  8,  4,  4,  4, 8, 2,  2,  6,  6};
  const auto index = static_cast<size_t>(dtype);
  return index < sizeof widths ? widths[index] : 0;
}

/// A set of dtypes: `{DType::f32, DType::f16}`.
struct DTypes {
  bp_dtypes mask = 0;

  constexpr DTypes() = default;
  constexpr DTypes(std::initializer_list<DType> dtypes) {
    for (const DType dtype : dtypes) mask |= BP_DTYPE_BIT(static_cast<int>(dtype));
  }
  constexpr bool contains(DType dtype) const {
    return (mask & BP_DTYPE_BIT(static_cast<int>(dtype))) != 0;
  }
  constexpr DTypes operator|(DTypes other) const {
    other.mask |= mask;
    return other;
  }
  constexpr DTypes operator&(DTypes other) const {
    other.mask &= mask;
    return other;
  }
};

/// Throw this from any callback to return a particular status.
class Error : public std::runtime_error {
 public:
  Error(bp_status status, const std::string& message) : runtime_error(message), status_(status) {}
  bp_status status() const { return status_; }

 private:
  bp_status status_;
};

/// Declines a node, from `check`, `prepare` or `specialize`. The core moves it to the next device.
[[noreturn]] inline void refuse(const std::string& reason) { throw Error(BP_UNSUPPORTED, reason); }

/// Fails because the caller's data is wrong, such as an index out of range.
[[noreturn]] inline void invalid(const std::string& cause) { throw Error(BP_INVALID, cause); }

/// A pointer and a length.
template <class T>
class Span {
 public:
  Span() = default;
  Span(T* data, size_t size) : data_(data), size_(size) {}
  T* data() const { return data_; }
  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](size_t index) const { return data_[index]; }
  std::vector<std::remove_const_t<T>> to_vector() const { return {begin(), end()}; }

 private:
  T* data_ = nullptr;
  size_t size_ = 0;
};

/// A tensor of the kernel's graph. False for an optional input or output that was left out.
class Value {
 public:
  Value() = default;
  Value(const bp_graph* graph, int32_t index)
      : raw_(index < 0 ? nullptr : graph->values[index]), index_(index) {}

  explicit operator bool() const { return raw_ != nullptr; }
  bool operator==(Value other) const { return index_ == other.index_; }
  bool operator!=(Value other) const { return index_ != other.index_; }
  const bp_value& raw() const { return *raw_; }
  /// Its place in the graph: keep this in prepared state, and pass it to Call::value later.
  int32_t index() const { return index_; }
  DType dtype() const { return static_cast<DType>(raw_->dtype); }
  /// -1 while unknown.
  int rank() const { return raw_->rank; }
  Span<const int64_t> shape() const {
    return {raw_->shape, raw_->rank < 0 ? 0 : static_cast<size_t>(raw_->rank)};
  }
  /// A negative axis counts from the end. -1 while unknown.
  int64_t dim(int64_t axis) const {
    if (axis < 0) axis += rank();
    return axis >= 0 && axis < rank() ? raw_->shape[axis] : -1;
  }
  /// The number of elements, once the shape is known.
  size_t size() const {
    size_t count = 1;
    for (const int64_t extent : shape()) count *= static_cast<size_t>(extent);
    return count;
  }
  size_t bytes() const { return ((size() * bits(dtype())) + 7) / 8; }
  bool is_constant() const { return (raw_->flags & BP_VALUE_CONSTANT) != 0; }
  /// Whether something outside this graph reads it.
  bool is_output() const { return (raw_->flags & BP_VALUE_OUTPUT) != 0; }
  /// The first element, for host memory and for devices whose buffers are addresses.
  template <class T = void>
  T* data() const {
    if (raw_ == nullptr || raw_->buffer == nullptr) return nullptr;
    return static_cast<T*>(static_cast<void*>(static_cast<char*>(raw_->buffer) + raw_->offset));
  }

 private:
  const bp_value* raw_ = nullptr;
  int32_t index_ = -1;
};

/// One op of the kernel's graph.
class Node {
 public:
  Node(const bp_graph* graph, size_t index) : graph_(graph), raw_(graph->nodes[index]) {}

  const bp_node& raw() const { return *raw_; }
  std::string_view op() const { return raw_->op; }
  bool channels_last() const { return (raw_->flags & BP_NODE_CHANNELS_LAST) != 0; }
  bool foldable() const { return (raw_->flags & BP_NODE_FOLDABLE) != 0; }
  bool allows_tf32() const { return (raw_->flags & BP_NODE_TF32) != 0; }
  size_t num_inputs() const { return raw_->num_inputs; }
  size_t num_outputs() const { return raw_->num_outputs; }
  /// False past the end, like an optional input that was left out.
  Value input(size_t i) const { return {graph_, i < num_inputs() ? raw_->inputs[i] : -1}; }
  Value output(size_t i) const { return {graph_, i < num_outputs() ? raw_->outputs[i] : -1}; }

  /// Null if the node has no such attribute. ONNX's constant defaults are always filled in.
  const bp_attribute* attribute(const char* name) const {
    for (size_t i = 0; i < raw_->num_attributes; ++i) {
      if (std::strcmp(raw_->attributes[i]->name, name) == 0) return raw_->attributes[i];
    }
    return nullptr;
  }
  Span<const int64_t> get_ints(const char* name) const {
    return list(name, BP_ATTR_INTS, &bp_attribute::ints);
  }
  Span<const float> get_floats(const char* name) const {
    return list(name, BP_ATTR_FLOATS, &bp_attribute::floats);
  }
  Span<const char* const> get_strings(const char* name) const {
    return list(name, BP_ATTR_STRINGS, &bp_attribute::strings);
  }
  int64_t get_int(const char* name, int64_t absent = 0) const {
    const auto values = get_ints(name);
    return values.empty() ? absent : values[0];
  }
  float get_float(const char* name, float absent = 0) const {
    const auto values = get_floats(name);
    return values.empty() ? absent : values[0];
  }
  std::string_view get_string(const char* name, const char* absent = "") const {
    const auto values = get_strings(name);
    return values.empty() ? absent : values[0];
  }

 private:
  template <class T>
  Span<T> list(const char* name, int32_t kind, T* bp_attribute::* field) const {
    const bp_attribute* found = attribute(name);
    if (found == nullptr || found->kind != kind) return {};
    return {found->*field, found->count};
  }

  const bp_graph* graph_;
  const bp_node* raw_;
};

/// The core's services that any code may use. Cheap to copy; valid as long as the plugin instance.
class Host {
 public:
  Host() = default;
  explicit Host(const bp_host* raw) : raw_(raw) {}

  const bp_host* raw() const { return raw_; }
  void log(bp_log_level level, const std::string& message) const {
    raw_->log(raw_, level, message.c_str());
  }
  /// By its full key: "acme.speed".
  std::string option(const std::string& key, const char* absent = "") const {
    const char* value = raw_->option(raw_, key.c_str());
    return value == nullptr ? absent : value;
  }
  size_t workers() const { return raw_->workers(raw_); }

  /// Calls `body(index, worker)` for each index below `count`. Rethrows the first exception.
  template <class Body>
  void parallel_for(size_t count, const Body& body) const {
    struct Loop {
      const Body* body;
      std::atomic<bool> failed;
      std::exception_ptr error;
    } loop{&body, false, nullptr};
    const auto step = [](void* user, size_t index, size_t worker) {
      auto& state = *static_cast<Loop*>(user);
      try {
        (*state.body)(index, worker);
      } catch (...) {
        if (!state.failed.exchange(true)) state.error = std::current_exception();
      }
    };
    raw_->parallel_for(raw_, count, step, &loop);
    if (loop.error) std::rethrow_exception(loop.error);
  }

  /// Runs `body` and returns its exception as a status. For callbacks that you hand to C yourself.
  template <class Body>
  bp_status guard(const Body& body) const noexcept {
    try {
      body();
      return BP_OK;
    } catch (...) {
      return current_status();
    }
  }

 private:
  bp_status current_status() const noexcept {
    try {
      throw;
    } catch (const Error& error) {
      return raw_->fail(raw_, error.status(), error.what());
    } catch (const std::bad_alloc&) {
      return raw_->fail(raw_, BP_OUT_OF_MEMORY, "out of host memory");
    } catch (const std::exception& error) {
      return raw_->fail(raw_, BP_FAILED, error.what());
    } catch (...) {
      return raw_->fail(raw_, BP_FAILED, "an exception of unknown type");
    }
  }

  const bp_host* raw_ = nullptr;
};

/// An open device. Derive from it, and override what the device has: see bp_memory and bp_queues.
/// Queues and events are your own handles. The defaults describe a synchronous device.
class Device {
 public:
  Device() = default;
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  virtual ~Device() = default;

  virtual void* alloc(size_t /*bytes*/) { refuse("the device has no memory of its own"); }
  virtual void free(void* /*buffer*/) noexcept {}
  /// An address's `device` is null for the host, and otherwise a `Device*` of this plugin.
  virtual void copy(void* /*queue*/, const bp_address& /*to*/, const bp_address& /*from*/,
                    size_t /*bytes*/) {
    refuse("the device cannot copy");
  }
  virtual uint64_t available() { refuse("the device does not report its free memory"); }
  virtual void* alloc_pinned(size_t /*bytes*/) { refuse("the device has no pinned memory"); }
  virtual void free_pinned(void* /*pointer*/) noexcept {}
  virtual void adopt(void* /*buffer*/, size_t /*bytes*/) {
    refuse("the device cannot use an application's buffer");
  }

  virtual void* create_queue(void* native) {
    if (native != nullptr) refuse("the device cannot use an application's stream");
    return this;
  }
  virtual void destroy_queue(void* /*queue*/) noexcept {}
  virtual void* record(void* /*queue*/) { return this; }
  /// Blocks the caller when `queue` is null.
  virtual void wait(void* /*queue*/, void* /*event*/) {}
  virtual void release_event(void* /*event*/) noexcept {}

  /// Valid once the constructor has returned.
  Host host() const { return host_; }

 private:
  friend class Plugin;
  Host host_;
};

/// What `enumerate` returns for each device. The fields are those of bp_device_info.
struct DeviceInfo {
  std::string id;
  std::string description;
  DTypes dtypes;
  int32_t priority = 1;
  uint32_t traits = 0;
  uint64_t memory_total = 0;
  int32_t dlpack_type = 0;
  int32_t ordinal = 0;
};

namespace detail {

struct Erased {
  Erased() = default;
  Erased(const Erased&) = delete;
  Erased& operator=(const Erased&) = delete;
  virtual ~Erased() = default;
};

/// Holds what `make` returns, which need not be movable.
template <class T>
struct Box final : Erased {
  template <class Make>
  explicit Box(const Make& make) : value(make()) {}
  T value;
};

template <class T>
T& unbox(void* erased) {
  return static_cast<Box<T>*>(static_cast<Erased*>(erased))->value;
}

struct Instance {
  Host host;
  std::unique_ptr<Erased> state;
};

/// Hidden, so that two plugins whose kernel classes share a name do not share a table.
template <class Kernel>
__attribute__((visibility("hidden"))) const bp_kernel* kernel_table();

}  // namespace detail

/// One call to a kernel. As a Node it is the graph's first node, which is all that most have.
class Call : public Node {
 public:
  explicit Call(const bp_call* call) : Node(call->graph, 0), call_(call) {}

  const bp_call& raw_call() const { return *call_; }
  Host host() const { return instance().host; }
  size_t num_nodes() const { return call_->graph->num_nodes; }
  Node node(size_t index) const { return {call_->graph, index}; }
  size_t num_values() const { return call_->graph->num_values; }
  Value value(int32_t index) const { return {call_->graph, index}; }

  using Node::input;
  using Node::output;
  /// The elements of an input in host memory. Empty if it was left out.
  template <class T>
  Span<const T> input(size_t i) const {
    return elements<const T>(input(i));
  }
  template <class T>
  Span<T> output(size_t i) const {
    return elements<T>(output(i));
  }
  /// An i32 or i64 input that is read on the host, such as `axes`. Empty if it was left out.
  std::vector<int64_t> input_ints(size_t i) const {
    if (!input(i) || input(i).dtype() != DType::i32) return input<int64_t>(i).to_vector();
    const auto narrow = input<int32_t>(i);
    return {narrow.begin(), narrow.end()};
  }

  /// What Plugin::state made.
  template <class T>
  T& state() const {
    if (!instance().state) throw Error(BP_FAILED, "Call::state needs a call of Plugin::state");
    return detail::unbox<T>(instance().state.get());
  }
  /// The open device, from `prepare` on.
  template <class T>
  T& device() const {
    return *static_cast<T*>(static_cast<Device*>(call_->device));
  }
  void* queue() const { return call_->queue; }
  template <class Body>
  void parallel_for(size_t count, const Body& body) const {
    host().parallel_for(count, body);
  }

  /// A constant's elements, until this call returns. Null if it is not constant, or cannot be read
  /// at this stage.
  template <class T = void>
  const T* constant(Value value) const {
    const void* bytes = nullptr;
    if (!value || !value.is_constant()) return nullptr;
    const bp_status status = host().raw()->constant(call_, value.index(), &bytes);
    if (status != BP_UNSUPPORTED) require(status);
    return static_cast<const T*>(bytes);
  }
  /// In `prepare`: the kernel keeps its own copy of this constant.
  void packed(Value value) const { host().raw()->packed(call_, value.index()); }
  /// In `prepare`: the output may share the input's memory.
  void reuse(Value output, Value input, int32_t how = BP_REUSE_OVERWRITE) const {
    host().raw()->reuse(call_, output.index(), input.index(), how);
  }
  /// In `specialize`: asks for scratch memory, and returns where this piece starts in it.
  size_t reserve_scratch(size_t bytes) {
    constexpr size_t alignment = 256;
    const size_t start = (scratch_bytes_ + alignment - 1) / alignment * alignment;
    scratch_bytes_ = start + bytes;
    return start;
  }
  size_t scratch_bytes() const { return scratch_bytes_; }
  /// In `run`: a piece of scratch memory, where buffers are addresses.
  template <class T = void>
  T* scratch(size_t start = 0) const {
    if (call_->scratch == nullptr) return nullptr;
    char* base = static_cast<char*>(call_->scratch) + call_->scratch_offset;
    return static_cast<T*>(static_cast<void*>(base + start));
  }
  /// In `run`, shapes an output that depends on data; in a shape rule, describes any output.
  void set_output(Value output, DType dtype, const std::vector<int64_t>& shape) const {
    require(host().raw()->output(call_, output.index(), static_cast<bp_dtype>(dtype),
                                 static_cast<int32_t>(shape.size()), shape.data()));
  }
  /// In `prepare` or `specialize`: what `compile` returns, as a std::string of bytes. If the
  /// application has a cache, it is called only when that lacks the result.
  template <class Compile>
  std::string cached(const std::string& name, const Compile& compile,
                     int32_t scope = BP_CACHE_KERNEL) const {
    const bp_host& core = *host().raw();
    if (core.size <= offsetof(bp_host, cache_put)) return compile();
    const void* bytes = nullptr;
    size_t size = 0;
    if (core.cache_get(call_, scope, name.c_str(), &bytes, &size) == BP_OK) {
      return {static_cast<const char*>(bytes), size};
    }
    std::string blob = compile();
    core.cache_put(call_, scope, name.c_str(), blob.data(), blob.size());
    return blob;
  }
  /// In the function given to Plugin::group or Plugin::claim: offers to run these nodes as one
  /// Kernel.
  template <class Kernel>
  void propose(const std::vector<int32_t>& nodes) const {
    require(
        host().raw()->propose(call_, nodes.data(), nodes.size(), detail::kernel_table<Kernel>()));
  }

 private:
  detail::Instance& instance() const { return *static_cast<detail::Instance*>(call_->instance); }

  template <class T>
  static Span<T> elements(Value value) {
    if (!value) return {};
    if (bits(value.dtype()) != 8 * sizeof(T)) {
      throw Error(BP_FAILED, "the kernel reads a tensor through a C++ type of another width");
    }
    return {value.data<T>(), value.size()};
  }

  /// An empty message keeps the one that the core has set.
  static void require(bp_status status) {
    if (status != BP_OK) throw Error(status, "");
  }

  const bp_call* call_;
  size_t scratch_bytes_ = 0;
};

/// A kernel, a check, a shape rule or a grouping pass.
using Function = std::function<void(Call&)>;

namespace detail {

template <class Body>
bp_status enter(const bp_call* raw, const Body& body) noexcept {
  Call call(raw);
  return call.host().guard([&] { body(call); });
}

template <class K, class = void>
inline constexpr bool has_check = false;
template <class K>
inline constexpr bool has_check<K, std::void_t<decltype(&K::check)>> = true;
template <class K, class = void>
inline constexpr bool has_specialize = false;
template <class K>
inline constexpr bool has_specialize<K, std::void_t<decltype(&K::specialize)>> = true;

template <class K>
bp_status prepare(const bp_call* raw, void** out) {
  return enter(raw, [&](Call& call) {
    *out = static_cast<Erased*>(new Box<K>([&] {
      if constexpr (std::is_constructible_v<K, Call&>) {
        return K(call);
      } else {
        return K();
      }
    }));
  });
}

template <class K>
using Specialized = decltype(std::declval<const K&>().specialize(std::declval<Call&>()));

template <class K>
bp_status specialize(const bp_call* raw, void** out, size_t* scratch_bytes) {
  return enter(raw, [&](Call& call) {
    const K& kernel = unbox<K>(raw->prepared);
    *out = static_cast<Erased*>(new Box<Specialized<K>>([&] { return kernel.specialize(call); }));
    *scratch_bytes = call.scratch_bytes();
  });
}

template <class K>
bp_status run(const bp_call* raw) {
  return enter(raw, [&](Call& call) {
    const K& kernel = unbox<K>(raw->prepared);
    if constexpr (has_specialize<K>) {
      kernel.run(call, std::as_const(unbox<Specialized<K>>(raw->specialized)));
    } else {
      kernel.run(call);
    }
  });
}

template <class K>
const bp_kernel* kernel_table() {
  static const bp_kernel table = [] {
    bp_kernel kernel{};
    kernel.size = sizeof kernel;
    kernel.run = run<K>;
    kernel.prepare = prepare<K>;
    kernel.release = [](void*, void* state) { delete static_cast<Erased*>(state); };
    if constexpr (has_specialize<K>) kernel.specialize = specialize<K>;
    if constexpr (has_check<K>) {
      kernel.check = [](const bp_call* raw) { return enter(raw, [](Call& c) { K::check(c); }); };
    }
    return kernel;
  }();
  return &table;
}

}  // namespace detail

/// A row of the op table, as Plugin::op returns it. Each setter returns the row.
class Op {
 public:
  /// The dtypes of the op's next type variable: U, then V...
  Op& types(DTypes dtypes) {
    dtypes_.push_back(dtypes.mask);
    return *this;
  }
  /// Needed only for ops outside the op reference, which are custom ops.
  Op& domain(std::string name) {
    domain_ = std::move(name);
    return *this;
  }
  /// Narrows the row while planning, by calling `refuse`.
  Op& check(Function check) {
    check_ = std::move(check);
    kernel_.check = dispatch<&Op::check_>;
    return *this;
  }
  /// A custom op's shape rule, which calls Call::set_output.
  Op& infer(Function rule) {
    infer_ = std::move(rule);
    raw_.infer = dispatch<&Op::infer_>;
    return *this;
  }
  /// The kernel reads this input on the host.
  Op& host_input(size_t input) {
    raw_.host_inputs |= uint64_t{1} << input;
    return *this;
  }
  /// The kernel is still right when output 0 has this input's memory.
  Op& overwrites(size_t input) {
    raw_.overwritable_inputs |= uint64_t{1} << input;
    return *this;
  }
  /// See BP_OP_CHANNELS_LAST.
  Op& channels_last() {
    raw_.flags |= BP_OP_CHANNELS_LAST;
    return *this;
  }
  /// See BP_OP_QUANTIZED. The row's dtypes are then those of the codes.
  Op& quantized() {
    raw_.flags |= BP_OP_QUANTIZED;
    return *this;
  }
  /// See BP_OP_THEN_CLIP.
  Op& then_clip() {
    raw_.flags |= BP_OP_THEN_CLIP;
    return *this;
  }

 private:
  friend class Plugin;

  template <Function Op::* Slot>
  static bp_status dispatch(const bp_call* raw) {
    return detail::enter(raw, static_cast<const Op*>(raw->data)->*Slot);
  }

  const bp_op* finish() {
    kernel_.size = sizeof kernel_;
    kernel_.data = this;
    raw_.size = sizeof raw_;
    raw_.domain = domain_.c_str();
    raw_.name = name_.c_str();
    raw_.version = domain_.empty() ? BP_OPSET : 1;
    raw_.num_dtypes = dtypes_.size();
    raw_.dtypes = dtypes_.data();
    raw_.kernel = &kernel_;
    return &raw_;
  }

  std::string domain_;
  std::string name_;
  std::vector<bp_dtypes> dtypes_;
  Function run_;
  Function check_;
  Function infer_;
  bp_kernel kernel_{};
  bp_op raw_{};
};

/// What the body of BACKPLANE_PLUGIN fills in.
class Plugin : private detail::Instance {
 public:
  using Enumerate = std::function<std::vector<DeviceInfo>()>;
  using Open = std::function<std::unique_ptr<Device>(const bp_device_info&)>;

  /// Declares an op, with the dtypes of its first type variable, computed by a function.
  Op& op(std::string name, DTypes dtypes, Function run) {
    Op& row = add_op(std::move(name), dtypes);
    row.run_ = std::move(run);
    row.kernel_.run = Op::dispatch<&Op::run_>;
    return row;
  }
  /// Declares an op computed by a class. Only `run` is required:
  ///
  ///     static void check(Call&);
  ///     explicit Kernel(Call&);                     // prepare
  ///     Plan specialize(Call&) const;               // Plan is any type
  ///     void run(Call&, const Plan&) const;         // or run(Call&), without specialize
  template <class Kernel>
  Op& op(std::string name, DTypes dtypes) {
    Op& row = add_op(std::move(name), dtypes);
    row.kernel_ = *detail::kernel_table<Kernel>();
    return row;
  }
  /// Sets the pass that calls Call::propose.
  void group(Function pass) { group_ = std::move(pass); }
  /// Sets a pass like that, which comes before placement. See bp_plugin.claim.
  void claim(Function pass) { claim_ = std::move(pass); }
  /// Declares the option "PLUGIN.key", and returns its value.
  std::string option(const std::string& key, const char* absent = "") {
    options_.push_back(key);
    return Instance::host.option(std::string(raw_.name) + "." + key, absent);
  }
  /// Makes the one object that Call::state returns. It lives as long as this instance.
  template <class T, class... Args>
  T& state(Args&&... args) {
    Instance::state =
        std::make_unique<detail::Box<T>>([&] { return T(std::forward<Args>(args)...); });
    return detail::unbox<T>(Instance::state.get());
  }
  /// Declares devices. Without this, the plugin has one device that uses host memory.
  void devices(Enumerate enumerate, Open open, std::optional<DeviceInfo> nominal = std::nullopt) {
    enumerate_ = std::move(enumerate);
    open_ = std::move(open);
    devices_ = {sizeof devices_, list_devices, open_device,
                [](void* device) { delete static_cast<Device*>(device); },
                nominal ? describe(std::move(*nominal)) : nullptr};
    memory_ = memory_table();
    queues_ = queue_table();
    raw_.devices = &devices_;
    raw_.memory = &memory_;
    raw_.queues = &queues_;
  }
  /// Offers an extension's table, whose `device` arguments are `Device*`.
  void extension(const char* name, const void* table) { extensions_.emplace_back(name, table); }
  Host host() const { return Instance::host; }

  /// What BACKPLANE_PLUGIN calls.
  static bp_status create(const bp_host* host, const bp_plugin** out, const char* name,
                          const char* version, void (*declare)(Plugin&)) {
    return Host(host).guard([&] {
      auto plugin = std::make_unique<Plugin>();
      plugin->Instance::host = Host(host);
      plugin->raw_.name = name;
      plugin->raw_.version = version;
      declare(*plugin);
      plugin->finish();
      *out = &plugin.release()->raw_;
    });
  }

 private:
  static Plugin& self(void* instance) {
    return *static_cast<Plugin*>(static_cast<Instance*>(instance));
  }

  Op& add_op(std::string name, DTypes dtypes) {
    Op& row = ops_.emplace_back();
    row.name_ = std::move(name);
    return row.types(dtypes);
  }

  const bp_device_info* describe(DeviceInfo from) {
    auto& [info, raw] = infos_.emplace_back(std::move(from), bp_device_info{});
    raw = {sizeof raw,        info.id.c_str(),  info.description.c_str(),
           info.priority,     info.traits,      info.dtypes.mask,
           info.memory_total, info.dlpack_type, info.ordinal};
    return &raw;
  }

  static bp_status list_devices(void* instance, const bp_device_info* const** out, size_t* count) {
    Plugin& plugin = self(instance);
    return plugin.host().guard([&] {
      plugin.listed_.clear();
      for (DeviceInfo& info : plugin.enumerate_()) {
        plugin.listed_.push_back(plugin.describe(std::move(info)));
      }
      *out = plugin.listed_.data();
      *count = plugin.listed_.size();
    });
  }

  static bp_status open_device(void* instance, const bp_device_info* info, void** out) {
    const Plugin& plugin = self(instance);
    return plugin.host().guard([&] {
      std::unique_ptr<Device> device = plugin.open_(*info);
      device->host_ = plugin.host();
      *out = device.release();
    });
  }

  template <class Body>
  static bp_status on(void* handle, const Body& body) noexcept {
    Device& device = *static_cast<Device*>(handle);
    return device.host().guard([&] { body(device); });
  }

  static bp_memory memory_table() {
    return {
        sizeof(bp_memory),
        [](void* d, size_t n, void** out) { return on(d, [&](Device& x) { *out = x.alloc(n); }); },
        [](void* d, void* buffer) { static_cast<Device*>(d)->free(buffer); },
        [](void* d, void* queue, const bp_address* to, const bp_address* from, size_t n) {
          return on(d, [&](Device& x) { x.copy(queue, *to, *from, n); });
        },
        [](void* d, uint64_t* out) { return on(d, [&](Device& x) { *out = x.available(); }); },
        [](void* d, size_t n, void** out) {
          return on(d, [&](Device& x) { *out = x.alloc_pinned(n); });
        },
        [](void* d, void* pointer) { static_cast<Device*>(d)->free_pinned(pointer); },
        [](void* d, void* buffer, size_t n) {
          return on(d, [&](Device& x) { x.adopt(buffer, n); });
        }};
  }

  static bp_queues queue_table() {
    return {sizeof(bp_queues),
            [](void* d, void* native, void** out) {
              return on(d, [&](Device& x) { *out = x.create_queue(native); });
            },
            [](void* d, void* queue) { static_cast<Device*>(d)->destroy_queue(queue); },
            [](void* d, void* queue, void** out) {
              return on(d, [&](Device& x) { *out = x.record(queue); });
            },
            [](void* d, void* queue, void* event) {
              return on(d, [&](Device& x) { x.wait(queue, event); });
            },
            [](void* d, void* event) { static_cast<Device*>(d)->release_event(event); }};
  }

  void finish() {
    for (Op& row : ops_) op_table_.push_back(row.finish());
    for (const std::string& key : options_) option_table_.push_back(key.c_str());
    raw_.size = sizeof raw_;
    raw_.abi_major = BP_ABI_MAJOR;
    raw_.abi_minor = BP_ABI_MINOR;
    raw_.instance = static_cast<Instance*>(this);
    raw_.destroy = [](void* instance) { delete &self(instance); };
    raw_.num_ops = op_table_.size();
    raw_.ops = op_table_.data();
    raw_.num_options = option_table_.size();
    raw_.options = option_table_.data();
    raw_.extension = [](void* instance, const char* name) -> const void* {
      for (const auto& [known, table] : self(instance).extensions_) {
        if (known == name) return table;
      }
      return nullptr;
    };
    if (group_) {
      raw_.group = [](const bp_call* raw) {
        return detail::enter(raw, self(raw->instance).group_);
      };
    }
    if (claim_) {
      raw_.claim = [](const bp_call* raw) {
        return detail::enter(raw, self(raw->instance).claim_);
      };
    }
  }

  bp_plugin raw_{};
  std::list<Op> ops_;
  std::vector<const bp_op*> op_table_;
  std::vector<std::string> options_;
  std::vector<const char*> option_table_;
  std::vector<std::pair<std::string, const void*>> extensions_;
  Function group_;
  Function claim_;
  Enumerate enumerate_;
  Open open_;
  std::list<std::pair<DeviceInfo, bp_device_info>> infos_;
  std::vector<const bp_device_info*> listed_;
  bp_devices devices_{};
  bp_memory memory_{};
  bp_queues queues_{};
};

}  // namespace backplane::plugin

/// Defines the plugin's entry point. The block that follows declares its ops on `variable`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define BACKPLANE_PLUGIN(name, version, variable)                                               \
  static void backplane_declare(::backplane::plugin::Plugin&);                                  \
  bp_status bp_plugin_create(const bp_host* host, const bp_plugin** plugin) {                   \
    return ::backplane::plugin::Plugin::create(host, plugin, name, version, backplane_declare); \
  }                                                                                             \
  static void backplane_declare(::backplane::plugin::Plugin& variable)
// NOLINTEND(bugprone-macro-parentheses)

#endif
