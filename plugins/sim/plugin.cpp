// The sim plugin: the reference kernels behind devices with their own memory and late queues, for
// testing placement, ordering and faults without hardware.
#include <backplane/exchange.h>
#include <unistd.h>

#include <bit>
#include <csignal>
#include <cstdlib>
#include <map>
#include <numeric>

#include "compiler.hpp"
#include "launch.hpp"
#include "timeline.hpp"

namespace sim {
namespace {

constexpr int32_t kPriority = -2;
constexpr int kExitStatus = 3;
constexpr int32_t kDlpackExtensionDevice = 12;
/// The streams that an application can name on each device. 0 is the default one too.
constexpr intptr_t kDefaultStream = 1;
constexpr intptr_t kIncomingStream = 3;

struct Machine {
  explicit Machine(bp::Plugin& plugin)
      : reference(plugin.host()), settings(plugin, reference), memory(settings.memory) {}

  Reference reference;
  Settings settings;
  Memory memory;
  Timeline timeline;
};

class Device final : public bp::Device {
 public:
  Device(Machine& machine, int ordinal)
      : machine_(machine),
        ordinal_(ordinal),
        default_(machine.timeline.create_queue(ordinal)),
        incoming_(machine.timeline.create_queue(ordinal)) {}
  ~Device() override {
    for (void* queue : {default_, incoming_}) {
      log_misuse([&] { machine_.timeline.destroy_queue(ordinal_, queue); });
    }
  }

  void* alloc(size_t bytes) override { return machine_.memory.alloc(ordinal_, bytes); }
  void free(void* buffer) noexcept override {
    log_misuse([&] { machine_.memory.free(ordinal_, buffer); });
  }
  uint64_t available() override { return machine_.memory.available(ordinal_); }
  void adopt(void* buffer, size_t bytes) override {
    try {
      machine_.memory.resolve(ordinal_, buffer, 0, bytes);
    } catch (const bp::Error& error) {
      bp::invalid(error.what());
    }
  }

  void copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) override {
    if (static_cast<bp::Device*>(to.device != nullptr ? to.device : from.device) != this) {
      throw bp::Error(BP_FAILED, device_id(ordinal_) + " was given a copy of another device");
    }
    if (bytes == 0) return;
    const End target(to);
    const End source(from);
    Memory& memory = machine_.memory;
    // Once now, so that a wrong buffer fails this call, and again in case it is freed too early.
    target.resolve(memory, bytes);
    source.resolve(memory, bytes);
    machine_.timeline.submit(ordinal_, queue, [&memory, target, source, bytes] {
      std::memmove(target.resolve(memory, bytes).get(), source.resolve(memory, bytes).get(), bytes);
    });
    if (!machine_.settings.trace) return;
    trace(queue, "copied " + std::to_string(bytes) + " bytes from " + source.name() + " to " +
                     target.name());
  }

  void* create_queue(void* native) override {
    if (native != nullptr) return stream(std::bit_cast<intptr_t>(native));
    return machine_.timeline.create_queue(ordinal_);
  }
  void destroy_queue(void* queue) noexcept override {
    if (queue == default_ || queue == incoming_) return;
    log_misuse([&] { machine_.timeline.destroy_queue(ordinal_, queue); });
  }
  void* record(void* queue) override { return machine_.timeline.record(ordinal_, queue); }
  void wait(void* queue, void* event) override { machine_.timeline.wait(ordinal_, queue, event); }
  void release_event(void* event) noexcept override {
    log_misuse([&] { machine_.timeline.release(event); });
  }

  /// The queue of a stream that an application names.
  void* stream(intptr_t number) const {
    if (number == 0 || number == kDefaultStream) return default_;
    if (number != kIncomingStream) bp::refuse("sim has no stream " + std::to_string(number));
    return incoming_;
  }
  void finish_streams() {
    for (void* queue : {default_, incoming_}) machine_.timeline.drain(ordinal_, queue);
  }

  void launch(const bp::Call& call) {
    auto launch = std::make_shared<Launch>(call, machine_.settings, machine_.memory, ordinal_);
    if (launch->needs_call()) {
      machine_.timeline.finish(ordinal_, call.queue());
      launch->run(machine_.reference, &call);
    } else {
      machine_.timeline.submit(ordinal_, call.queue(), [launch, &reference = machine_.reference] {
        launch->run(reference, nullptr);
      });
    }
    if (machine_.settings.trace) trace(call.queue(), std::string("ran ") + call.node(0).raw().name);
  }

 private:
  /// One end of a copy.
  struct End {
    explicit End(const bp_address& address) : buffer(address.buffer), offset(address.offset) {
      if (address.device == nullptr) return;
      device = static_cast<Device*>(static_cast<bp::Device*>(address.device))->ordinal_;
    }
    std::shared_ptr<uint8_t> resolve(Memory& memory, size_t bytes) const {
      if (device >= 0) return memory.resolve(device, buffer, offset, bytes);
      return {std::shared_ptr<void>(), static_cast<uint8_t*>(buffer) + offset};
    }

    std::string name() const { return device >= 0 ? device_id(device) : "host"; }

    int device = -1;  ///< Negative for the host.
    void* buffer;
    size_t offset;
  };

  /// Logs when the queue has done the work so far.
  void trace(void* queue, const std::string& what) {
    machine_.timeline.submit(ordinal_, queue, [this, line = device_id(ordinal_) + " " + what] {
      host().log(BP_LOG_INFO, line);
    });
  }

  /// For the calls that cannot return a failure.
  void log_misuse(const std::function<void()>& body) const noexcept {
    try {
      body();
    } catch (const std::exception& error) {
      host().raw()->log(host().raw(), BP_LOG_ERROR, error.what());
    }
  }

  Machine& machine_;
  int ordinal_;
  void* default_;
  void* incoming_;
};

template <class Body>
bp_status on_device(void* handle, const Body& body) {
  auto& device = *static_cast<Device*>(static_cast<bp::Device*>(handle));
  return device.host().guard([&] { body(device); });
}

const bp_exchange kExchange{
    .size = sizeof(bp_exchange),
    .flags = 0,
    .managed_type = 0,
    .default_stream = std::bit_cast<void*>(kDefaultStream),
    .enter = [](void* /*device*/, intptr_t* stream) -> bp_status {
      *stream = kIncomingStream;
      return BP_OK;
    },
    .leave = [](void* /*device*/) {},
    .record =
        [](void* device, intptr_t stream, void** event) {
          return on_device(device, [&](Device& own) { *event = own.record(own.stream(stream)); });
        },
    .wait =
        [](void* device, intptr_t stream, void* event) {
          return on_device(device, [&](Device& own) { own.wait(own.stream(stream), event); });
        },
    .finish = [](void* device) { return on_device(device, std::mem_fn(&Device::finish_streams)); }};

/// Fails, rather than refuses, if the core has ignored the declarations.
void require_declared(const bp::Call& call, bp::Node node) {
  const Settings& settings = call.state<Machine>().settings;
  const std::string op(node.op());
  const DeclaredOp* declared = settings.find(op);
  // A group also has views, foldable nodes and the quantisers of a claim.
  if (call.num_nodes() > 1 && settings.compiles()) return;
  if (declared == nullptr || !declared->plain || call.num_nodes() != 1) {
    throw bp::Error(BP_FAILED, "sim was given " + op + ", which it did not declare");
  }
  for (size_t i = 0; i < call.num_values(); ++i) {
    const bp::Value value = call.value(static_cast<int32_t>(i));
    if ((value.raw().flags & BP_VALUE_HOST) == 0 && !settings.dtypes.contains(value.dtype())) {
      throw bp::Error(BP_FAILED, "sim was given " + op + " with " + name(value.dtype()) +
                                     ", which it did not declare");
    }
  }
}

class Kernel {
 public:
  struct Plan {};

  explicit Kernel(bp::Call& call) : settings_(call.state<Machine>().settings) {
    for (size_t n = 0; n < call.num_nodes(); ++n) {
      require_declared(call, call.node(n));
      const DeclaredOp* op = settings_.find(call.node(n).op());
      if (op != nullptr && op->fault != Fault::none) faults_.try_emplace(op->fault, op->row->name);
    }
    if (faults_.contains(Fault::refuse)) bp::refuse(blame(Fault::refuse, "refuses"));
    if (settings_.compiles()) compiler_.emplace(call);
  }
  Plan specialize(bp::Call& call) const {
    if (faults_.contains(Fault::refuse_shape))
      bp::refuse(blame(Fault::refuse_shape, "refuses these shapes of"));
    if (compiler_) compiler_->compile(call, settings_.compile_ms);
    return {};
  }
  void run(bp::Call& call, const Plan& /*plan*/) const {
    if (faults_.contains(Fault::fail)) throw bp::Error(BP_FAILED, blame(Fault::fail, "fails"));
    if (faults_.contains(Fault::crash)) std::raise(SIGSEGV);
    if (faults_.contains(Fault::exit)) std::_Exit(kExitStatus);
    while (faults_.contains(Fault::hang)) pause();
    call.device<Device>().launch(call);
  }

 private:
  std::string blame(Fault fault, const char* verb) const {
    return std::string("sim ") + verb + " " + faults_.at(fault) + ", as sim.fault asks";
  }

  const Settings& settings_;
  std::map<Fault, const char*> faults_;  ///< With the first op that has each.
  std::optional<Compiler> compiler_;
};

void group_everything(bp::Call& call) {
  std::vector<int32_t> nodes(call.num_nodes());
  std::iota(nodes.begin(), nodes.end(), 0);
  call.propose<Kernel>(nodes);
}

bp::DeviceInfo describe(const Settings& settings, int ordinal) {
  return {.id = device_id(ordinal),
          .description = "Simulated device",
          .dtypes = settings.dtypes,
          .priority = kPriority,
          .memory_total = settings.memory,
          .dlpack_type = kDlpackExtensionDevice,
          .ordinal = ordinal};
}

std::vector<bp::DeviceInfo> list_devices(const Settings& settings) {
  if (settings.devices == 0) bp::refuse("set sim.devices to the number of devices to simulate");
  std::vector<bp::DeviceInfo> devices;
  for (uint64_t i = 0; i < settings.devices; ++i) {
    devices.push_back(describe(settings, static_cast<int>(i)));
  }
  return devices;
}

void declare(bp::Plugin& plugin) {
  Machine& machine = plugin.state<Machine>(plugin);
  const Settings& settings = machine.settings;
  for (const DeclaredOp& op : settings.ops) {
    if (op.quantized) plugin.op<Kernel>(op.row->name, settings.dtypes).quantized().then_clip();
    if (!op.plain) continue;
    bp::Op& row = plugin.op<Kernel>(op.row->name, settings.dtypes);
    for (size_t i = 1; i < op.row->num_dtypes; ++i) row.types(settings.dtypes);
    if (op.row->kernel->check == nullptr) continue;
    row.check([&machine, &op](const bp::Call& call) {
      machine.reference.call(*op.row, op.row->kernel->check, *call.raw_call().graph);
    });
  }
  if (settings.compiles()) plugin.group(group_everything);
  plugin.devices([&settings] { return list_devices(settings); },
                 [&machine](const bp_device_info& info) {
                   return std::make_unique<Device>(machine, info.ordinal);
                 },
                 describe(settings, 0));
  plugin.extension(BP_EXTENSION_EXCHANGE, &kExchange);
}

}  // namespace
}  // namespace sim

BACKPLANE_PLUGIN("sim", "1.0", plugin) { sim::declare(plugin); }
