#include <unistd.h>

#include <cinttypes>
#include <cstdio>

#include "api/tensor.hpp"
#include "device/view.hpp"
#include "output/json.hpp"

namespace bp {
namespace {

constexpr int kReportVersion = 1;

/// Here and below, a null device stands for plain host memory.
uint64_t total_memory(const DevicePtr& device) {
  if (device && (device->target().info.memory_total > 0 || !device->target().host_memory())) {
    return device->target().info.memory_total;
  }
  return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
}

std::optional<uint64_t> free_memory(const DevicePtr& device) {
  if (device) device->handle();
  if (device && (!device->target().host_memory() || device->memory()->limit()))
    return device->memory()->available();
  FILE* file = std::fopen("/proc/meminfo", "re");
  if (file == nullptr) return std::nullopt;
  uint64_t kibibytes = 0;
  constexpr const char* kFormat = "MemTotal: %*u kB MemFree: %*u kB MemAvailable: %" SCNu64;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the kernel wrote it.
  const int found = std::fscanf(file, kFormat, &kibibytes);
  std::fclose(file);
  return found == 1 ? std::optional(kibibytes * 1024) : std::nullopt;
}

struct DeviceReport {
  DevicePtr device;
  std::optional<uint64_t> free;
  std::string note;  ///< Why it cannot start, or who shares it.
};

std::vector<DeviceReport> inspect_devices(const Runtime& runtime, bool open) {
  std::vector<DeviceReport> reports;
  for (const auto& view : runtime.plugins()) {
    for (const DevicePtr& device : view->contents().devices) {
      DeviceReport& report =
          reports.emplace_back(DeviceReport{device, std::nullopt, view->contents().sharing});
      try {
        if (open) report.free = free_memory(device);
      } catch (const Error& error) {
        report.note = error.what();
      }
    }
  }
  return reports;
}

const char* version_of(const PluginView& view) {
  return view.file().plugin ? view.file().plugin->version() : "";
}

std::string as_json(const Runtime& runtime, std::span<const DeviceReport> reports) {
  std::vector<Json> devices;
  for (const auto& [device, free, note] : reports) {
    const bp_device_info& info = device->target().info;
    devices.push_back(Json::object({{"name", device->name()},
                                    {"id", info.id},
                                    {"description", info.description},
                                    {"dtypes", name_list(info.dtypes)},
                                    {"host_memory", device->target().host_memory()},
                                    {"memory_total", total_memory(device)},
                                    {"memory_free", free ? Json(*free) : Json()},
                                    {"note", note}}));
  }
  std::vector<Json> plugins;
  for (const auto& view : runtime.plugins()) {
    plugins.push_back(Json::object({{"name", view->name()},
                                    {"version", version_of(*view)},
                                    {"path", view->file().path},
                                    {"state", name(view->contents().state)},
                                    {"reason", view->contents().reason}}));
  }
  return Json::document({{"version", kReportVersion},
                         {"devices", Json::lines(devices)},
                         {"plugins", Json::lines(plugins)},
                         {"threads", runtime.thread_pool().workers()},
                         {"local_rank", runtime.local_rank().index},
                         {"local_ranks", runtime.local_rank().count}});
}

std::string brief_dtypes(bp_dtypes dtypes) {
  constexpr size_t kShown = 5;
  return members(dtypes) == members(kAnyDType) ? "all" : join(name_list(dtypes), kShown);
}

std::string as_summary(const Runtime& runtime, std::span<const DeviceReport> reports) {
  Rows devices = {{"DEVICE", "ID", "MEMORY", "FREE", "DTYPES", "DESCRIPTION"}};
  std::string notes;
  for (const auto& [device, free, note] : reports) {
    const bp_device_info& info = device->target().info;
    const uint64_t total = total_memory(device);
    devices.push_back({device->name(), printable(info.id), total == 0 ? "-" : byte_size(total),
                       free ? byte_size(*free) : "-", brief_dtypes(info.dtypes),
                       printable(info.description)});
    if (!note.empty()) notes += concat("Note: ", note, "\n");
  }
  Rows plugins = {{"PLUGIN", "VERSION", "STATE", "REASON"}};
  for (const auto& view : runtime.plugins()) {
    const std::string file = view->file().plugin ? "" : printable(view->file().path) + ": ";
    plugins.push_back({view->name(), printable(version_of(*view)), name(view->contents().state),
                       file + view->contents().reason});
  }
  if (runtime.plugins().empty()) notes += concat("No plugin is in ", join(plugin_folders()), "\n");
  const LocalRank& rank = runtime.local_rank();
  if (rank.count > 1) {
    notes += concat("Local rank ", rank.index, " of ", rank.count, " (", rank.launcher, ").\n");
  }
  return concat(table(devices), "\n", table(plugins), "\n", notes,
                counted(runtime.thread_pool().workers(), "thread"), ".\n");
}

/// As find_place, but the cpu plugin's device if there is one.
DevicePtr find_device(const bp_runtime* handle, const char* name) {
  const Runtime& runtime = *required(handle, "runtime").runtime;
  if (DevicePtr device = find_place(handle, name)) return device;
  for (const auto& view : runtime.plugins()) {
    if (view->name() == kFallbackPlugins[0] && !view->contents().devices.empty()) {
      return view->device(0);
    }
  }
  return nullptr;
}

}  // namespace
}  // namespace bp

using bp::guard;
using bp::required;

bp_status bp_runtime_report(const bp_runtime* runtime, bp_format format, int open, char** text) {
  return guard([&] {
    const bp::Runtime& core = *required(runtime, "runtime").runtime;
    char*& result = required(text, "text");
    if (format != BP_FORMAT_SUMMARY && format != BP_FORMAT_JSON) {
      bp::fail(BP_INVALID, "devices are reported as a summary or as JSON");
    }
    const auto reports = bp::inspect_devices(core, open != 0);
    result = bp::to_text((format == BP_FORMAT_JSON ? bp::as_json : bp::as_summary)(core, reports));
  });
}

bp_status bp_device_list(const bp_runtime* runtime, const char* plugin, const char** names,
                         size_t capacity, size_t* count) {
  return guard([&] {
    const bp::Runtime& core = *required(runtime, "runtime").runtime;
    const auto room = required(names, capacity, "names");
    const bp::PluginView* only = plugin == nullptr ? nullptr : &core.plugin(plugin);
    std::vector<const char*> found;
    for (const auto& view : core.plugins()) {
      if (only != nullptr && view.get() != only) continue;
      for (const auto& device : view->contents().devices) found.push_back(device->name().c_str());
    }
    required(count, "count") = found.size();
    std::copy_n(found.begin(), std::min(found.size(), room.size()), room.begin());
  });
}

bp_status bp_device_get(const bp_runtime* runtime, const char* name, bp_device* device) {
  return guard([&] {
    const bp::DevicePtr found = bp::find_device(runtime, name);
    bp_device result{0, "cpu:0", "host", "Host memory", 0, bp::total_memory(found), 1};
    if (found) {
      const bp_device_info& info = found->target().info;
      result.name = found->name().c_str();
      result.id = info.id;
      result.description = info.description;
      result.host_memory = found->target().host_memory() ? 1 : 0;
    }
    for (const bp::DType dtype : bp::members(found ? found->target().info.dtypes : bp::kAnyDType)) {
      result.dtypes |= bp::bit(dtype);
    }
    bp::fill_sized(device, result);
  });
}

bp_status bp_device_memory(const bp_runtime* runtime, const char* name, bp_memory_usage* usage) {
  return guard([&] {
    const bp::DevicePtr device = bp::find_device(runtime, name);
    const uint64_t free = bp::free_memory(device).value_or(0);
    const auto used = (device ? device->memory() : runtime->runtime->host_memory())->usage();
    bp::fill_sized(usage, {0, bp::total_memory(device), free, used.in_use, used.peak});
  });
}
