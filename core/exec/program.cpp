#include "exec/program.hpp"

#include <algorithm>

#include "base/thread_pool.hpp"
#include "cache/cache.hpp"
#include "exec/context.hpp"
#include "exec/domains.hpp"
#include "exec/inputs.hpp"
#include "exec/lost_devices.hpp"
#include "report/target_file.hpp"
#include "route/match.hpp"

namespace bp {
namespace {

/// The cap on further plans, and on their bytes: this many, or so many times the newest one's,
/// since one run may go through a few.
constexpr size_t kFurtherPlans = 16;
constexpr size_t kFurtherBytes = size_t{256} << 20U;
constexpr size_t kFurtherCopies = 3;
/// An idle context goes once this many runs have not needed it.
constexpr uint64_t kIdleRuns = 256;
/// Runs that return early take turns on this many contexts, or on one for each named device.
constexpr size_t kRunsInFlight = 2;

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

/// A `device` option that lists several of the target's plugin stands for so many like it.
void add_copies_of_target(PlanRequest& request) {
  Target copy = request.targets[0];
  const std::string plugin = copy.declarations->plugin;
  std::vector<std::string> names;
  for (const std::string& name : split(option_text(request.options, "device"), ',')) {
    if (name == plugin) names.push_back(plugin + ":0");
    if (name.starts_with(plugin + ":") && parse_count(name.substr(plugin.size() + 1)))
      names.push_back(name);
  }
  if (names.size() < 2) return;
  request.targets.clear();
  for (const std::string& name : names) {
    copy.name = name;
    index_of(request, copy);
  }
}

PlanRequest for_variant(PlanRequest request, const Variant& variant, const FixedDims& dims) {
  if (variant == Variant{} && dims.empty()) return request;
  request.model = variant_model(*request.model, variant, dims, request.notes);
  if (variant.as_written) request.options["rewrite"] = "off";
  return request;
}

bool has_static_inputs(const Model& model) {
  return std::ranges::all_of(model.graph.inputs, [&](ValueId id) {
    return model.graph[id].facts.fixed_shape().has_value();
  });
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
  add_domain_devices(runtime, request.model->graph, devices);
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
  check_capped_devices(runtime, request);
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
  add_copies_of_target(request);
  request.named = request.targets.size();
  std::vector<DevicePtr> host = runtime.choose(kHostDevices, false).devices;
  add_domain_devices(runtime, request.model->graph, host);
  for (const DevicePtr& device : host) index_of(request, device->target());
  request.listed = request.targets.size();
  add_pins(request, [&](const std::string& name) {
    if (name == request.targets[0].declarations->plugin) return 0;
    const auto known = std::ranges::find(request.targets, name, &Target::name);
    return index_of(request,
                    known != request.targets.end() ? *known : runtime.device(name)->target());
  });
  check_capped_devices(runtime, request);
  return request;
}

std::shared_ptr<const Plan> first_plan(const PlanRequest& request) {
  return make_plan(for_variant(request, {}, FixedDims(*request.model, request.options)));
}

struct Program::Idle {
  explicit Idle(Program& program) : context(program) {}

  Context context;
  uint64_t last_run = 0;
};

Program::Program(RuntimePtr runtime, std::shared_ptr<const Model> model, const Options& options)
    : runtime_(std::move(runtime)),
      request_(request_plan(*runtime_, std::move(model), options, true, devices_)),
      isolated_(std::ranges::any_of(devices_, &Device::isolated)),
      ports_(*request_.model),
      dims_(*request_.model, options),
      cache_(Cache::open(*runtime_, options)),
      buffers_(isolated_) {
  latest_ = make_first(first_request())->plan();
}

Program::~Program() = default;

PlanRequest Program::first_request() const { return for_variant(request_, {}, dims_); }

Program::ExecutablePtr Program::make_first(PlanRequest request) {
  ExecutablePtr made = build(std::move(request), !dims_.empty());
  const std::scoped_lock lock(mutex_);
  return first_ = std::move(made);
}

Program::ExecutablePtr Program::first() {
  const auto find = [&] {
    const std::scoped_lock lock(mutex_);
    return first_;
  };
  if (ExecutablePtr found = find()) return found;
  const std::scoped_lock building(building_);
  const ExecutablePtr found = find();
  return found ? found : make_first(first_request());
}

std::shared_ptr<Program> make_program(RuntimePtr runtime, std::shared_ptr<const Model> model,
                                      const Options& options) {
  auto program = std::make_shared<Program>(std::move(runtime), std::move(model), options);
  program->runtime_->on_trim(std::shared_ptr<std::function<void()>>(program, &program->trim_));
  return program;
}

Program::ExecutablePtr Program::build(PlanRequest request, bool lasting) {
  rule_out_lost(request, devices_);
  if (request.run_shapes) {
    rooms_.measure(request);
  } else {
    rooms_.measure_at_rest(request);
  }
  const RunControl control(runtime_->thread_pool().demand(),
                           {.threads = option_count(request.options, "threads", 0, SIZE_MAX)});
  const OnDuty on_duty({&control});
  // Each round rules out at least one more placement, so this ends.
  for (;;) {
    try {
      const std::shared_ptr<Plan> plan = make_plan(request);
      auto executable =
          std::make_shared<Executable>(plan, devices_, buffers_, cache_.get(), lasting);
      plan->held_weights = executable->held_weights();
      buffers_.forget_unused();
      log_rerouting(*executable->plan());
      return executable;
    } catch (const Refused& refused) {
      request.refusals.add(refused.refusals);
    } catch (const Error& error) {
      if (error.status() == BP_CANCELLED || !rule_out_lost(request, devices_))
        fail_after_loss(request, error);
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

template <class Matches, class Make>
Program::ExecutablePtr Program::further(const Matches& matches, const Make& make) {
  const auto find = [&]() -> ExecutablePtr {
    const std::scoped_lock lock(mutex_);
    for (std::list<Further>* list : {&lasting_, &further_}) {
      const auto found = std::ranges::find_if(*list, matches);
      if (found == list->end()) continue;
      list->splice(list->begin(), *list, found);
      return found->executable;
    }
    return nullptr;
  };
  if (ExecutablePtr found = find()) return found;
  const std::scoped_lock building(building_);
  if (ExecutablePtr found = find()) return found;
  // What this list is left with goes after the lock.
  std::list<Further> entries{make()};
  ExecutablePtr made = entries.front().executable;
  const size_t limit = std::max(kFurtherBytes, kFurtherCopies * made->bytes());
  const std::scoped_lock lock(mutex_);
  if (made->lasting()) {
    lasting_.splice(lasting_.begin(), entries);
    return made;
  }
  further_.splice(further_.begin(), entries);
  size_t bytes = 0;
  for (const Further& entry : further_) bytes += entry.executable->bytes();
  while (further_.size() > kFurtherPlans || bytes > limit) {
    bytes -= further_.back().executable->bytes();
    entries.splice(entries.begin(), further_, std::prev(further_.end()));
  }
  return made;
}

Program::ExecutablePtr Program::executable(const Variant& variant) {
  if (variant == Variant{}) return first();
  return further(
      [&](const Further& entry) { return entry.variant == variant; },
      [&] {
        // The sets of fed inputs and of ranks have no bound.
        const bool lasting = !dims_.empty() && variant.fed.empty() && variant.ranks.empty();
        return Further{variant, {}, build(for_variant(request_, variant, dims_), lasting)};
      });
}

Program::ExecutablePtr Program::fallback(const Executable& failed, const Refusals& refusals) {
  Refusals all = failed.plan()->refusals;
  all.add(refusals);
  const auto same = [&](const Further& entry) {
    return !entry.variant && entry.executable->plan()->model == failed.plan()->model &&
           entry.executable->plan()->run_shapes == failed.plan()->run_shapes &&
           entry.refusals.same_work(all);
  };
  return further(same, [&] {
    PlanRequest request = static_cast<const PlanRequest&>(*failed.plan());
    request.refusals = all;
    // With a free dimension, each shape might meet other refusals.
    const bool lasting = failed.lasting() && has_static_inputs(*request.model);
    return Further{std::nullopt, all, build(std::move(request), lasting)};
  });
}

bool Program::has_lost_device() const {
  return isolated_ &&
         std::ranges::any_of(devices_, [](auto& each) { return !each->loss().empty(); });
}

bool Program::runs_on_lost(const Executable& executable) const {
  return isolated_ && bp::runs_on_lost(*executable.plan(), devices_);
}

Program::ExecutablePtr Program::without_lost(ExecutablePtr executable) {
  const auto losses = [](const Plan& plan) {
    return std::ranges::count_if(
        plan.targets, [](const Target& target) { return !target.declarations->loss.empty(); });
  };
  while (runs_on_lost(*executable)) {
    const Plan& plan = *executable->plan();
    const auto follows = [&](const Further& entry) {
      const Plan& other = *entry.executable->plan();
      return !entry.variant && other.model == plan.model &&
             entry.refusals.same_work(plan.refusals) && losses(other) > losses(plan);
    };
    executable = further(follows, [&] {
      return Further{std::nullopt, plan.refusals, build(plan, executable->lasting())};
    });
  }
  return executable;
}

bool Program::keeps(const Executable& executable) const {
  if (executable.lasting()) return true;
  const std::scoped_lock lock(mutex_);
  return &executable == first_.get() || overflow_.keeps(executable) ||
         std::ranges::any_of(
             further_, [&](const Further& entry) { return entry.executable.get() == &executable; });
}

std::shared_ptr<const Plan> Program::plan() const {
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Plan> latest = latest_;
  const CarriedPorts carried = latest_carried_;
  lock.unlock();
  if (!carried) return latest;
  auto copy = std::make_shared<Plan>(*latest);
  copy->main.carried = *carried;
  return copy;
}

void Program::note_run(const Executable& executable, const CarriedPorts& carried) {
  std::shared_ptr<const Plan> earlier;
  const std::scoped_lock lock(mutex_);
  if (latest_ != executable.plan()) earlier = std::exchange(latest_, executable.plan());
  if (latest_carried_ != carried) latest_carried_ = carried;
}

/// Work that is queued behind a failure may fail too, so a run never shares its queues with
/// another.
void Program::borrow(std::list<Idle>& borrowed) {
  {
    const std::scoped_lock lock(mutex_);
    auto found = std::ranges::find_if(idle_, [](Idle& idle) { return !idle.context.in_flight(); });
    if (found == idle_.end() && idle_.size() >= std::max(kRunsInFlight, request_.named)) --found;
    if (found != idle_.end()) borrowed.splice(borrowed.begin(), idle_, found);
  }
  if (borrowed.empty()) borrowed.emplace_back(*this);
  borrowed.front().context.wait();
}

void Program::run(const RunArguments& arguments) {
  std::list<Idle> borrowed;
  borrow(borrowed);
  try {
    borrowed.front().context.run(arguments);
  } catch (const Error& error) {
    // A context whose run failed is not kept. One that missed a deadline must not slow the next.
    if (error.status() != BP_CANCELLED) throw;
    const std::scoped_lock lock(mutex_);
    borrowed.front().last_run = ++runs_;
    idle_.splice(idle_.begin(), borrowed);
    throw;
  }
  const std::scoped_lock lock(mutex_);
  borrowed.front().last_run = ++runs_;
  idle_.splice(idle_.begin(), borrowed);
  if (idle_.back().last_run + kIdleRuns < runs_)
    borrowed.splice(borrowed.begin(), idle_, std::prev(idle_.end()));
}

void Program::drop_idle_contexts() {
  std::list<Idle> contexts;
  const std::scoped_lock lock(mutex_);
  contexts.swap(idle_);
}

void Program::trim() {
  overflow_.trim();
  std::vector<ExecutablePtr> staying;
  {
    const std::scoped_lock lock(mutex_);
    if (first_) staying.push_back(first_);
    for (const Further& entry : lasting_) staying.push_back(entry.executable);
  }
  for (const ExecutablePtr& executable : staying) executable->each_kernel(&Kernel::trim);
  std::list<Further> plans;
  std::list<Idle> contexts;
  const std::scoped_lock lock(mutex_);
  plans.swap(further_);
  contexts.swap(idle_);
}

}  // namespace bp
