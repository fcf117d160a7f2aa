// One step of a plan, prepared on its device.
#pragma once

#include "device/memory.hpp"
#include "route/plan.hpp"

namespace bp {

class GraphCache;
/// Null for a program that has no cache.
using GraphCachePtr = std::shared_ptr<GraphCache>;

/// Thrown when devices turn down work after planning. The model is then planned again.
struct Refused : std::exception {
  Refusals refusals;
  bool for_memory = false;  ///< A device was full, so it may accept the same work later.
};

/// Where a kernel gets its constants.
class ConstantSource {
 public:
  virtual ~ConstantSource() = default;
  virtual ConstantPtr constant(ValueId value) = 0;
  /// The constant in a device's memory, or with a null device, in the host's. `loaded` holds its
  /// bytes if they have been read already.
  virtual BufferPtr buffer(const Constant& constant, const DevicePtr& device, Bytes loaded) = 0;
  /// Counts a constant that is in no pool as that device's memory, while the result lives.
  virtual BufferPtr charge(const Constant& /*constant*/, Device& /*device*/, bool /*packed*/) {
    return nullptr;
  }
};

/// What `prepare`, `specialize` or a capture made.
class KernelState {
 public:
  KernelState(DevicePtr device, void (*release)(void*, void*))
      : device_(std::move(device)), release_(release) {}
  KernelState(const KernelState&) = delete;
  KernelState& operator=(const KernelState&) = delete;
  ~KernelState();

  void* handle = nullptr;
  size_t scratch_bytes = 0;

 private:
  DevicePtr device_;
  void (*release_)(void*, void*);
};

/// Thread-safe once prepared. The plan must outlive it.
class Kernel {
 public:
  /// An output that may share an input's memory, as entries of the kernel's graph.
  struct Reuse {
    int32_t output;
    int32_t input;
    int32_t how;
  };

  Kernel(DevicePtr device, const GraphPlan& plan, Step step, GraphCachePtr blobs);

  /// Calls `prepare`, and gives a buffer to each constant that was not packed.
  void prepare(ConstantSource& constants);
  /// If the plan settles all its shapes, it will specialize once and keep that, even past `trim`.
  void make_lasting();
  /// A frame with these facts, in which the constants have their buffers.
  Frame frame(const std::function<const Facts&(ValueId)>& facts) const;
  /// The state for the frame's shapes, and for `elements`, those of its variable shape inputs.
  std::shared_ptr<const KernelState> specialize(const Frame& frame,
                                                std::span<const int64_t> elements) const;
  /// A call for `run`, still without its queue and scratch.
  bp_call call(const Frame& frame, const KernelState* specialized, CallServices& services) const;
  void run(const bp_call& call) const;
  /// Drops the cached results of `specialize`.
  void trim() const;

  /// If the error moves this step down the device list, adds it and returns true.
  bool note_refusal(const Error& error, Refusals& refusals) const;
  /// Adds the buffers of its weights, and those that stand for the packed ones.
  void list_weights(std::set<const Buffer*>& buffers) const;
  /// The bytes of a constant that has a buffer in host memory.
  const void* host_constant(int32_t entry) const;

  const DevicePtr& device() const { return device_; }
  /// Null for host memory.
  Device* space() const { return device_->target().host_memory() ? nullptr : device_.get(); }
  const AbiGraph& abi() const { return abi_; }
  const Node& lead() const { return plan_.graph.nodes[step_.lead]; }
  const Step& step() const { return step_; }
  /// Whether it draws random numbers.
  bool is_random() const { return random_; }
  std::span<const Reuse> reuses() const { return reuses_; }
  /// "MatMul+Add+Gelu"
  std::string ops() const;

 private:
  class PrepareServices;
  class SpecializeServices;
  struct Operand {
    uint64_t constant_id = 0;
    bool packed = false;
    BufferPtr buffer;
    BufferPtr charge;
  };

  /// Every new shape scans these for every kernel, so they lie side by side, with their hashes.
  struct Cached {
    size_t hash = 0;
    uint64_t last_used = 0;
    std::vector<int64_t> key;
    std::weak_ptr<const KernelState> state;
    /// Null for large operands, whose state may be large too: only schedules keep that.
    std::shared_ptr<const KernelState> kept;
  };

  struct Lasting {
    CallMutex making;
    std::vector<int64_t> key;
    std::shared_ptr<const KernelState> state;
  };

  void add_table_reuses();
  std::shared_ptr<const KernelState> call_specialize(const Frame& frame) const;
  void check(bp_status status, const char* verb) const;

  DevicePtr device_;
  const GraphPlan& plan_;
  Step step_;
  AbiGraph abi_;
  std::vector<Operand> operands_;
  std::vector<Reuse> reuses_;
  bool random_;
  GraphCachePtr blobs_;
  KernelState prepared_;
  std::unique_ptr<Lasting> lasting_;
  mutable LeafMutex cache_mutex_;
  mutable std::vector<Cached> cache_;
  mutable uint64_t lookups_ = 0;
};

/// The services of `run`.
class KernelServices : public CallServices {
 public:
  explicit KernelServices(const Kernel& kernel) : kernel_(kernel) {}
  const void* constant(int32_t value) override { return kernel_.host_constant(value); }

 private:
  const Kernel& kernel_;
};

}  // namespace bp
