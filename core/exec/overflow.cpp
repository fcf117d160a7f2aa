#include "exec/overflow.hpp"

#include <algorithm>

#include "base/arena.hpp"
#include "exec/program.hpp"
#include "route/budget.hpp"

namespace bp {
namespace {

constexpr size_t kMostEntries = 4;
/// A device that is still full after this many tries in one run gives up all that it can.
constexpr size_t kMostTries = 8;
/// Each return to the first plan makes the next wait longer, so large and small runs that take
/// turns do not move the weights every time.
constexpr uint64_t kPatienceGrowth = 4;
constexpr uint64_t kMostPatience = 4096;

std::vector<Shape> shapes_of(std::span<const Tensor* const> inputs) {
  std::vector<Shape> shapes;
  for (const Tensor* input : inputs) shapes.push_back(input->shape);
  return shapes;
}

void require_movable(const Plan& plan, int target, const DeviceFull& full) {
  bool any = false;
  bool movable = false;
  each_graph(plan.main, [&](const GraphPlan& graph) {
    for (const Placement& placement : graph.placements) {
      if (placement.role != Role::kernel || placement.target != target) continue;
      any = true;
      movable = movable || !placement.pinned;
    }
  });
  if (!any) fail(BP_OUT_OF_MEMORY, full.reason);
  if (movable && !option_flag(plan.options, "strict", false)) return;
  fail(BP_OUT_OF_MEMORY, "the values of this run do not fit, and ",
       movable ? "--strict forbids rerouting" : "the nodes are pinned", ": ", full.reason);
}

/// If the estimate says that the run fits, it has missed something: a kernel's scratch, a shape
/// that depends on data. The next plan then leaves more free, the more so with each try.
void allow_for_unseen(const MemoryUse& use, const DeviceFull& full, size_t tries, Room& room) {
  const uint64_t free = room.free.value_or(use.values());
  room.free = free;
  if (tries >= kMostTries) room.unseen = UINT64_MAX / 2;
  if (use.values() + room.unseen > free) return;
  const uint64_t step = std::max<uint64_t>(use.values() / 32, kArenaAlignment) << tries;
  room.unseen = std::max({2 * room.unseen, free - use.values() + step,
                          full.bytes - std::min<uint64_t>(full.bytes, use.arena)});
}

/// The weights and the kernels that a plan keeps off the host, and then the kernels that it leaves
/// where they were.
std::tuple<uint64_t, size_t, size_t> work_kept(const Plan& plan, const Plan& failed) {
  std::map<std::string_view, int> before;
  const Footprint old(failed, {});
  for (const Footprint::Task& task : old.tasks) before[task.node->name] = task.placement->target;
  const Footprint footprint(plan, {});
  std::tuple<uint64_t, size_t, size_t> work;
  auto& [weights, kernels, unmoved] = work;
  for (const Footprint::Task& task : footprint.tasks) {
    if (plan.targets[task.placement->target].host_memory()) continue;
    for (const int32_t weight : task.weights) weights += footprint.weights[weight].bytes;
    ++kernels;
    const auto earlier = before.find(task.node->name);
    if (earlier != before.end() && earlier->second == task.placement->target) ++unmoved;
  }
  return work;
}

}  // namespace

Overflow::Outgrown::Outgrown(std::shared_ptr<const Plan> failed, std::vector<Shape> shapes)
    : plan(std::move(failed)),
      excess(bp::excess(*plan, shapes)),
      latest_shapes(std::move(shapes)),
      latest_excess(excess) {}

uint64_t Overflow::Outgrown::excess_of(const std::vector<Shape>& shapes) {
  if (shapes != latest_shapes) {
    const uint64_t found = bp::excess(*plan, shapes);
    latest_shapes = shapes;
    latest_excess = found;
  }
  return latest_excess;
}

Overflow::Entry* Overflow::find(const Variant& variant) {
  const auto found = std::ranges::find(entries_, variant, &Entry::variant);
  return found == entries_.end() ? nullptr : &*found;
}

bool Overflow::keeps(const Executable& executable) const {
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.executable.get() == &executable; });
}

void Overflow::trim() {
  if (!happened_) return;
  const std::scoped_lock building(program_.building_);
  std::list<Entry> dropped;
  const std::scoped_lock lock(program_.mutex_);
  dropped.swap(entries_);
  happened_ = dropped_.has_value();
}

Overflow::ExecutablePtr Overflow::choose(ExecutablePtr usual, const Caller& caller) {
  const std::vector<Shape> shapes = shapes_of(caller.inputs);
  const std::scoped_lock building(program_.building_);
  if (dropped_ && caller.variant == Variant{}) {
    small_runs_ = dropped_->must_fail(shapes) ? 0 : small_runs_ + 1;
    if (small_runs_ > patience_) {
      small_runs_ = 0;
      patience_ = std::min((patience_ + 1) * kPatienceGrowth, kMostPatience);
      usual.reset();
      caller.let_go();
      if (replace_plans(program_.first_request(), *dropped_->plan)) {
        dropped_.reset();
        happened_ = false;
      }
      usual = program_.executable({});
    }
  }
  Entry* entry = find(caller.variant);
  return entry != nullptr && entry->outgrown.must_fail(shapes) ? entry->executable : usual;
}

Overflow::ExecutablePtr Overflow::next(ExecutablePtr failed, const DeviceFull& full, size_t earlier,
                                       const Caller& caller) {
  const std::vector<Shape> shapes = shapes_of(caller.inputs);
  const std::scoped_lock building(program_.building_);
  Entry* entry = find(caller.variant);
  const bool was_entry = entry != nullptr && entry->executable == failed;
  if (earlier == 0 && entry != nullptr && !was_entry && entry->outgrown.is_like(shapes))
    return entry->executable;
  const auto& devices = program_.devices_;
  const auto target =
      static_cast<int>(std::ranges::find(devices, full.device, &DevicePtr::get) - devices.begin());
  if (target == std::ssize(devices) || earlier > kMostTries + devices.size())
    fail(BP_OUT_OF_MEMORY, full.reason);
  program_.drop_idle_contexts();
  devices[target]->memory()->trim();
  // What was kept for other runs may be all that was in the way.
  if (earlier == 0) return failed;

  const std::shared_ptr<const Plan> plan = std::exchange(failed, nullptr)->plan();
  require_movable(*plan, target, full);
  caller.let_go();
  PlanRequest request = static_cast<const PlanRequest&>(*plan);
  request.run_shapes = shapes;
  program_.rooms_.measure(request);
  allow_for_unseen(Footprint(*plan, shapes).on(target), full, earlier, request.rooms[target]);
  return plan_again(plan, std::move(request), was_entry, caller);
}

Overflow::ExecutablePtr Overflow::plan_again(const std::shared_ptr<const Plan>& failed,
                                             PlanRequest request, bool was_entry,
                                             const Caller& caller) {
  const std::vector<Shape> shapes = shapes_of(caller.inputs);
  Outgrown outgrown(was_entry ? find(caller.variant)->outgrown.plan : failed, shapes);
  happened_ = true;
  {
    // The plan that this one replaces may hold weights of its own.
    std::list<Entry> old;
    const std::scoped_lock lock(program_.mutex_);
    const auto found = std::ranges::find(entries_, caller.variant, &Entry::variant);
    if (found != entries_.end()) old.splice(old.end(), entries_, found);
    if (entries_.size() == kMostEntries) old.splice(old.end(), entries_, entries_.begin());
  }
  program_.rooms_.measure(request);
  PlanRequest afresh = request;
  if (caller.variant == Variant{} && program_.rooms_.without_weights(afresh)) {
    const std::shared_ptr<const Plan> roomier = make_plan(afresh);
    if (work_kept(*roomier, *failed) > work_kept(*make_plan(request), *failed) &&
        replace_plans(afresh, *roomier)) {
      dropped_ = Outgrown(dropped_ ? dropped_->plan : outgrown.plan, shapes);
      small_runs_ = 0;
      return program_.executable({});
    }
  }
  std::list<Entry> made;
  made.push_back({caller.variant, std::move(outgrown), program_.build(std::move(request), false)});
  const std::scoped_lock lock(program_.mutex_);
  entries_.splice(entries_.end(), made);
  return entries_.back().executable;
}

/// Makes a new first plan, which has the stored constants of `weights`, in the memory of all the
/// old plans. False if those cannot go.
bool Overflow::replace_plans(const PlanRequest& request, const Plan& weights) {
  program_.drop_idle_contexts();
  std::vector<BufferPtr> held;
  try {
    held = hold_weights(weights.main, program_.buffers_);
  } catch (const Error& error) {
    // The model's file has changed, so the old plans have the only copy.
    if (error.status() != BP_UNAVAILABLE) throw;
    return false;
  }
  {
    std::list<Entry> entries;
    std::list<Program::Further> further;
    ExecutablePtr first;
    const std::scoped_lock lock(program_.mutex_);
    const auto in_use = [](const auto& entry) { return entry.executable.use_count() > 1; };
    if (program_.first_.use_count() > 1 || !program_.lasting_.empty() ||
        std::ranges::any_of(program_.further_, in_use) || std::ranges::any_of(entries_, in_use))
      return false;
    entries.swap(entries_);
    further.swap(program_.further_);
    first.swap(program_.first_);
  }
  program_.make_first(request);
  return true;
}

}  // namespace bp
