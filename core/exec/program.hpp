// A model made ready to run. Thread-safe.
#pragma once

#include "device/runtime.hpp"
#include "exec/carried.hpp"
#include "exec/overflow.hpp"
#include "exec/rooms.hpp"

namespace bp {

class Context;
struct RunArguments;

/// The device list for work that must stay on the host.
constexpr std::string_view kHostDevices = "cpu,reference";

/// The runtime's options with these overriding them, as the functions below take them.
Options plan_options(const Runtime& runtime, Options overrides);

/// Resolves the options into a list of devices, which are opened only if `open`.
PlanRequest request_plan(Runtime& runtime, std::shared_ptr<const Model> model,
                         const Options& options, bool open, std::vector<DevicePtr>& devices);
/// The same for a plugin's name or a target file, followed by the host's fallbacks.
PlanRequest request_plan(Runtime& runtime, std::shared_ptr<const Model> model,
                         const Options& options, const std::string& target);

/// The plan that a program would start with.
std::shared_ptr<const Plan> first_plan(const PlanRequest& request);

class Program {
 public:
  using ExecutablePtr = std::shared_ptr<const Executable>;

  Program(RuntimePtr runtime, std::shared_ptr<const Model> model, const Options& options);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  const RuntimePtr& runtime() const { return runtime_; }
  const Model& model() const { return *request_.model; }
  const PortNames& ports() const { return ports_; }
  const FixedDims& dims() const { return dims_; }
  /// Null if it has none.
  const Cache* cache() const { return cache_.get(); }
  /// What a run with such inputs tries first.
  ExecutablePtr executable(const Variant& variant);
  /// Whether it is the first plan or a cached one.
  bool keeps(const Executable& executable) const;
  /// What to run when `failed` has met these refusals. Throws if nothing is left to try.
  ExecutablePtr fallback(const Executable& failed, const Refusals& refusals);
  Overflow& overflow() { return overflow_; }
  /// Whether any of its devices is in another process.
  bool isolated() const { return isolated_; }
  bool has_lost_device() const;
  bool runs_on_lost(const Executable& executable) const;
  /// It, or if it runs on devices that are lost, a plan without them. Throws if there is none.
  ExecutablePtr without_lost(ExecutablePtr executable);
  /// The plan of the latest run.
  std::shared_ptr<const Plan> plan() const;
  void note_run(const Executable& executable, const CarriedPorts& carried);

  /// Runs on an idle context, or a new one.
  void run(const RunArguments& arguments);

 private:
  /// A plan for a variant of the inputs, or else for the refusals that some plan has met.
  struct Further {
    std::optional<Variant> variant;
    Refusals refusals;
    ExecutablePtr executable;
  };
  struct Idle;

  PlanRequest first_request() const;
  /// Both need `building_`, but in the constructor.
  ExecutablePtr build(PlanRequest request, bool lasting);
  ExecutablePtr make_first(PlanRequest request);
  ExecutablePtr first();
  /// The cached plan that `matches`, or else the one that `make` gives.
  template <class Matches, class Make>
  ExecutablePtr further(const Matches& matches, const Make& make);
  void log_rerouting(const Plan& plan) const;
  void borrow(std::list<Idle>& borrowed);
  void drop_idle_contexts();
  void trim();

  RuntimePtr runtime_;
  std::vector<DevicePtr> devices_;
  PlanRequest request_;
  bool isolated_;
  PortNames ports_;
  FixedDims dims_;
  std::unique_ptr<Cache> cache_;
  ConstantBuffers buffers_;
  Rooms rooms_{devices_, buffers_};
  CallMutex building_;       ///< So that threads which need one plan make it once.
  mutable LeafMutex mutex_;  ///< Guards the next seven. In the lists, the latest used comes first.
  ExecutablePtr first_;      ///< Null while it is being replaced, and if that fails.
  std::shared_ptr<const Plan> latest_;
  CarriedPorts latest_carried_;
  std::list<Further> further_;
  std::list<Further> lasting_;  ///< Those that are never dropped.
  std::list<Idle> idle_;
  uint64_t runs_ = 0;
  Overflow overflow_{*this};

  friend class Overflow;
  friend std::shared_ptr<Program> make_program(RuntimePtr, std::shared_ptr<const Model>,
                                               const Options&);
  std::function<void()> trim_ = [this] { trim(); };
};

/// A program that also answers the runtime's calls to trim.
std::shared_ptr<Program> make_program(RuntimePtr runtime, std::shared_ptr<const Model> model,
                                      const Options& options);

}  // namespace bp
