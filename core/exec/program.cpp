#include "exec/program.hpp"

#include <algorithm>

#include "exec/context.hpp"
#include "exec/inputs.hpp"
#include "route/match.hpp"
#include "route/target_file.hpp"

namespace bp {
namespace {

constexpr size_t kCachedFallbacks = 8;

/// `resolve` gives the index of a device among the request's targets.
template <class Resolve>
void add_pins(PlanRequest& request, const Resolve& resolve) {
  for (const auto& [key, device] : request.options) {
    if (key.starts_with(kPinPrefix)) request.pins[key.substr(kPinPrefix.size())] = resolve(device);
  }
}

int index_of(PlanRequest& request, const Target& target) {
  const auto index =
      std::ranges::find(request.targets, target.name, &Target::name) - request.targets.begin();
  if (index == std::ssize(request.targets)) request.targets.push_back(target);
  return static_cast<int>(index);
}

}  // namespace

Options plan_options(const Runtime& runtime, Options overrides) {
  check_plan_options(overrides);
  overrides.insert(runtime.options().begin(), runtime.options().end());
  return overrides;
}

PlanRequest request_plan(Runtime& runtime, std::shared_ptr<const Model> model,
                         const Options& options, bool open, std::vector<DevicePtr>& devices) {
  PlanRequest request;
  request.model = std::move(model);
  request.options = options;
  DeviceChoice choice = runtime.choose(option_text(request.options, "device", "auto"), open);
  devices = std::move(choice.devices);
  for (const DevicePtr& device : devices) request.targets.push_back(device->target());
  request.listed = devices.size();
  request.named = choice.named;
  request.notes = std::move(choice.notes);
  add_pins(request, [&](const std::string& name) {
    const DevicePtr device = runtime.device(name);
    const int index = index_of(request, device->target());
    if (index == std::ssize(devices)) devices.push_back(device);
    return index;
  });
  return request;
}

PlanRequest request_plan(Runtime& runtime, std::shared_ptr<const Model> model,
                         const Options& options, const std::string& target) {
  PlanRequest request;
  request.model = std::move(model);
  request.options = options;
  const std::optional<Target> plugin = runtime.target(target);
  request.targets.push_back(plugin ? *plugin : read_target(target));
  if (!plugin) {
    request.notes.emplace_back(
        "this plan is approximate: a target file has only the op table, and the "
        "plugin may still decline or fuse nodes");
  }
  for (const DevicePtr& device : runtime.choose(kHostDevices, false).devices)
    index_of(request, device->target());
  request.listed = request.targets.size();
  request.named = 1;
  add_pins(request, [&](const std::string& name) {
    const Target& first = request.targets[0];
    const bool is_first = name == first.name || name == first.declarations->plugin;
    return is_first ? 0 : index_of(request, runtime.device(name)->target());
  });
  return request;
}

Program::Program(RuntimePtr runtime, std::shared_ptr<const Model> model, const Options& options)
    : runtime_(std::move(runtime)),
      request_(request_plan(*runtime_, std::move(model), options, true, devices_)),
      first_(build(request_)),
      latest_(first_->plan()) {}

Program::~Program() = default;

std::shared_ptr<Program> make_program(RuntimePtr runtime, std::shared_ptr<const Model> model,
                                      const Options& options) {
  auto program = std::make_shared<Program>(std::move(runtime), std::move(model), options);
  program->runtime_->on_trim(std::shared_ptr<std::function<void()>>(program, &program->trim_));
  return program;
}

Program::ExecutablePtr Program::build(PlanRequest request) {
  // Each round rules out at least one more placement, so this ends.
  for (;;) {
    try {
      auto executable = std::make_shared<Executable>(make_plan(request), devices_, buffers_);
      std::erase_if(buffers_, [](const auto& entry) { return entry.second.expired(); });
      log_rerouting(*executable->plan());
      return executable;
    } catch (const Refused& refused) {
      request.refusals.add(refused.refusals);
    }
  }
}

void Program::log_rerouting(const Plan& plan) const {
  each_graph(plan.main, [&](const GraphPlan& graph) {
    for (size_t n = 0; n < graph.placements.size(); ++n) {
      const Placement& placement = graph.placements[n];
      if (placement.how != How::rerouted || placement.held_from >= 0) continue;
      const Node& node = graph.graph.nodes[n];
      const std::string what = concat(printable(node.op), "(", main_dtype(graph.graph, node),
                                      ") is rerouted from ", plan.targets[0].name);
      runtime_->log_once(
          BP_LOG_INFO, what,
          concat(what, " to ", plan.targets[placement.target].name, ": ", placement.reason));
    }
  });
}

Program::ExecutablePtr Program::untied() {
  const std::scoped_lock lock(building_);
  if (!untied_) {
    PlanRequest request = request_;
    request.model = untie_dims(model());
    request.notes.emplace_back(
        "input dimensions with one name differed in size, so this plan does not take them to be "
        "equal");
    untied_ = build(std::move(request));
  }
  return untied_;
}

Program::ExecutablePtr Program::fallback(const Executable& failed, const Refusals& refusals) {
  Refusals all = failed.plan()->refusals;
  all.add(refusals);
  // The reasons may quote sizes and shapes, which must not make each run a new case.
  const auto same = [&](const auto& entry) {
    return entry.second->plan()->model == failed.plan()->model &&
           entry.first.ungrouped == all.ungrouped &&
           std::ranges::equal(entry.first.reasons, all.reasons,
                              [](const auto& a, const auto& b) { return a.first == b.first; });
  };
  const std::scoped_lock lock(building_);
  const auto found = std::ranges::find_if(fallbacks_, same);
  if (found != fallbacks_.end()) {
    fallbacks_.splice(fallbacks_.begin(), fallbacks_, found);
  } else {
    PlanRequest request = static_cast<const PlanRequest&>(*failed.plan());
    request.refusals = all;
    fallbacks_.emplace_front(all, build(std::move(request)));
    if (fallbacks_.size() > kCachedFallbacks) fallbacks_.pop_back();
  }
  return fallbacks_.front().second;
}

std::shared_ptr<const Plan> Program::plan() const {
  const std::scoped_lock lock(mutex_);
  return latest_;
}

void Program::note_run(const Executable& executable) {
  std::shared_ptr<const Plan> earlier;
  const std::scoped_lock lock(mutex_);
  if (latest_ != executable.plan()) earlier = std::exchange(latest_, executable.plan());
}

void Program::run(const RunArguments& arguments) {
  std::list<Context> borrowed;
  {
    const std::scoped_lock lock(mutex_);
    if (!idle_.empty()) borrowed.splice(borrowed.begin(), idle_, idle_.begin());
  }
  if (borrowed.empty()) borrowed.emplace_back(*this);
  // A context whose run failed is not kept.
  borrowed.front().run(arguments);
  const std::scoped_lock lock(mutex_);
  idle_.splice(idle_.begin(), borrowed);
}

void Program::trim() {
  std::list<Context> dropped;
  {
    const std::scoped_lock lock(mutex_);
    dropped.swap(idle_);
  }
  dropped.clear();
  first_->each_kernel(&Kernel::trim);
  const std::scoped_lock lock(building_);
  fallbacks_.clear();
  untied_.reset();
}

}  // namespace bp
