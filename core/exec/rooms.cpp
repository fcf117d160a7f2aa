#include "exec/rooms.hpp"

#include <algorithm>

#include "base/memory_options.hpp"
#include "route/budget.hpp"

namespace bp {
namespace {

/// A device that is lost, or is lost by the question, cannot say. Planning then finds that out.
std::optional<uint64_t> free_on(Device& device) {
  try {
    return device.memory()->available();
  } catch (const Error&) {
    if (device.loss().empty()) throw;
    return std::nullopt;
  }
}

}  // namespace

void check_capped_devices(Runtime& runtime, const PlanRequest& request) {
  for (const std::string& name : capped_devices(request.options)) {
    const std::string plugin = name.substr(0, name.find(':'));
    const auto of_plugin = [&](const Target& t) { return t.declarations->plugin == plugin; };
    const auto target = std::ranges::find_if(request.targets, of_plugin);
    if (target != request.targets.end() && target->host_memory() && name != kHostDevice) {
      fail(BP_INVALID, printable(name), " uses host memory, which ", kMemoryLimit, ".cpu caps");
    }
    if (std::ranges::count(request.targets, name, &Target::name) > 0) continue;
    try {
      // Asking for a device starts its driver, which one that is not in use should be spared.
      runtime.plugin(plugin);
      if (target != request.targets.end()) runtime.device(name);
    } catch (const Error& error) {
      fail(BP_INVALID, kMemoryLimit, " cannot cap ", printable(name), ": ", error.what());
    }
  }
}

Rooms::Rooms(std::span<const DevicePtr> devices, const ConstantBuffers& buffers)
    : devices_(devices), buffers_(buffers), first_free_(devices.size()) {}

void Rooms::measure(PlanRequest& request) const {
  request.rooms.resize(devices_.size());
  for (int t = 0; t < std::ssize(devices_); ++t) {
    Device& device = *devices_[t];
    if (device.target().host_memory()) continue;
    Room& room = request.rooms[t];
    room.resident.clear();
    buffers_.list(device, room.resident);
    if (const std::optional<uint64_t> free = free_on(device)) {
      room.free = free;
    } else if (const std::optional<uint64_t> capacity = capacity_of(request, t)) {
      room.free = *capacity - std::min(*capacity, device.memory()->usage().in_use);
    }
  }
}

void Rooms::measure_at_rest(PlanRequest& request) {
  measure(request);
  for (size_t t = 0; t < devices_.size(); ++t) {
    Room& room = request.rooms[t];
    if (!room.free) continue;
    const uint64_t held = buffers_.list(*devices_[t], room.resident);
    if (held == 0) first_free_[t] = *room.free;
    room.free = std::max(*room.free, first_free_[t] - std::min(first_free_[t], held));
  }
}

bool Rooms::without_weights(PlanRequest& request) const {
  bool changed = false;
  for (size_t t = 0; t < devices_.size(); ++t) {
    Room& room = request.rooms[t];
    if (!room.free) continue;
    const uint64_t held = buffers_.list(*devices_[t], room.resident);
    room.resident.clear();
    *room.free += held;
    changed = changed || held > 0;
  }
  return changed;
}

}  // namespace bp
