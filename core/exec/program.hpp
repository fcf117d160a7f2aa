// A model made ready to run. Thread-safe.
#pragma once

#include "device/runtime.hpp"
#include "exec/executable.hpp"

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

class Program {
 public:
  using ExecutablePtr = std::shared_ptr<const Executable>;

  Program(RuntimePtr runtime, std::shared_ptr<const Model> model, const Options& options);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  const RuntimePtr& runtime() const { return runtime_; }
  const Model& model() const { return *request_.model; }
  /// What every run tries first.
  const ExecutablePtr& first() const { return first_; }
  /// What a run tries first if it gives two sizes to dimensions with one name.
  ExecutablePtr untied();
  /// What to run when `failed` has met these refusals. Throws if nothing is left to try.
  ExecutablePtr fallback(const Executable& failed, const Refusals& refusals);
  /// The plan of the latest run.
  std::shared_ptr<const Plan> plan() const;
  void note_run(const Executable& executable);

  /// Runs on an idle context, or a new one.
  void run(const RunArguments& arguments);

 private:
  ExecutablePtr build(PlanRequest request);
  void log_rerouting(const Plan& plan) const;
  void trim();

  RuntimePtr runtime_;
  std::vector<DevicePtr> devices_;
  PlanRequest request_;
  CallMutex building_;  ///< Guards the next three.
  ConstantBuffers buffers_;
  std::list<std::pair<Refusals, ExecutablePtr>> fallbacks_;
  ExecutablePtr untied_;
  ExecutablePtr first_;
  mutable LeafMutex mutex_;  ///< Guards the next two.
  std::shared_ptr<const Plan> latest_;
  std::list<Context> idle_;

  friend std::shared_ptr<Program> make_program(RuntimePtr, std::shared_ptr<const Model>,
                                               const Options&);
  std::function<void()> trim_ = [this] { trim(); };
};

/// A program that also answers the runtime's calls to trim.
std::shared_ptr<Program> make_program(RuntimePtr runtime, std::shared_ptr<const Model> model,
                                      const Options& options);

}  // namespace bp
