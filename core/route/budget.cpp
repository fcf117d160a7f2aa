#include "route/budget.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/memory_options.hpp"

namespace bp {
namespace {

constexpr uint64_t kReserveShare = 16;
constexpr uint64_t kLargestReserve = uint64_t{1} << 30U;

}  // namespace

std::optional<uint64_t> capacity_of(const PlanRequest& request, int target) {
  const Target& device = request.targets[target];
  if (device.host_memory()) return host_memory_limit(request.options);
  const std::optional<uint64_t> limit = device_memory_limit(request.options, device.name);
  if (device.info.memory_total == 0) return limit;
  return std::min(limit.value_or(UINT64_MAX), device.info.memory_total);
}

const Room& room_of(const PlanRequest& request, int target) {
  static const auto* const kUnknown = new Room;
  return request.rooms.empty() ? *kUnknown : request.rooms[target];
}

uint64_t Budget::excess(const MemoryUse& use) const {
  const uint64_t need = use.new_weights + use.held + std::max(use.arena, reserve);
  return need - std::min(need, bytes);
}

Budget budget_of(const PlanRequest& request, int target, const MemoryUse& use) {
  if (request.targets[target].host_memory()) return {};
  const Room& room = room_of(request, target);
  const std::optional<uint64_t> capacity = capacity_of(request, target);
  // Work without weights holds nothing between runs, so what is free just now does not matter.
  const bool lasts = use.weights > 0 || request.run_shapes;
  const std::optional<uint64_t> bytes = lasts && room.free ? room.free : capacity;
  if (!bytes) return {};
  Budget budget{*bytes - std::min(*bytes, room.unseen)};
  if (!use.values_known && !option_flag(request.options, "strict", false)) {
    budget.reserve =
        std::min({capacity.value_or(*bytes) / kReserveShare, kLargestReserve, use.new_weights});
  }
  return budget;
}

std::string describe_budget(const PlanRequest& request, int target, const Budget& budget) {
  const std::string& name = request.targets[target].name;
  const std::optional<uint64_t> limit = device_memory_limit(request.options, name);
  const bool capped = limit && limit == capacity_of(request, target);
  return concat("the ", byte_size(budget.bytes),
                capped ? concat(" that ", kMemoryLimit, " leaves on ") : " available on ", name);
}

bool has_budgets(const PlanRequest& request) {
  for (int target = 0; target < std::ssize(request.targets); ++target) {
    if (request.targets[target].host_memory()) continue;
    if (capacity_of(request, target) || room_of(request, target).free) return true;
  }
  return false;
}

uint64_t excess(const Plan& plan, const std::optional<std::vector<Shape>>& shapes) {
  const Footprint footprint(plan, shapes);
  std::set<int> used;
  for (const Footprint::Task& task : footprint.tasks) used.insert(task.placement->target);
  uint64_t total = 0;
  for (const int target : used) {
    if (plan.targets[target].host_memory()) continue;
    const MemoryUse use = footprint.on(target, room_of(plan, target));
    total += budget_of(plan, target, use).excess(use);
  }
  return total;
}

void check_host_budget(const Plan& plan) {
  const std::optional<uint64_t> limit = host_memory_limit(plan.options);
  if (!limit) return;
  const Footprint footprint(plan, plan.run_shapes);
  uint64_t need = 0;
  for (int target = 0; target < std::ssize(plan.targets); ++target) {
    if (plan.targets[target].host_memory()) need += footprint.on(target).need();
  }
  if (need <= *limit) return;
  fail(BP_OUT_OF_MEMORY, "no device can hold the model: it needs ", byte_size(need), " on ",
       kHostDevice, ", where ", kMemoryLimit, " allows ", byte_size(*limit),
       ". Raise the limit, or list more devices");
}

}  // namespace bp
