#include "device/runtime.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/memory_options.hpp"
#include "device/cpu_limits.hpp"
#include "device/view.hpp"

namespace bp {
namespace {

constexpr size_t kMaxDemandedDevices = 65536;
constexpr uint64_t kRunsPerAge = 128;

struct DeviceName {
  std::string_view plugin;
  std::optional<size_t> number;
};

DeviceName parse_device_name(std::string_view name) {
  const size_t colon = name.find(':');
  DeviceName parsed{name.substr(0, colon), std::nullopt};
  if (colon != std::string::npos) parsed.number = parse_count(name.substr(colon + 1));
  if (parsed.plugin.empty() || (colon != std::string::npos && !parsed.number)) {
    fail(BP_INVALID, quote(name), " is not a device's name; write PLUGIN or PLUGIN:NUMBER");
  }
  return parsed;
}

size_t choose_threads(const Options& options, const LocalRank& rank) {
  const size_t asked = option_count(options, "threads", 0, ThreadPool::kMaxWorkers);
  if (asked > 0) return asked;
  return std::min(thread_count(read_cpu_limits(), rank.count), ThreadPool::kMaxWorkers);
}

void demand_count(PluginView& view, const Options& options) {
  const std::string key = view.name() + ".count";
  if (!options.contains(key)) return;
  const size_t wanted = option_count(options, key, 0, kMaxDemandedDevices);
  const size_t count = view.contents().devices.size();
  if (count == wanted) return;
  std::string message = concat(key, " demands exactly ", counted(wanted, "device"),
                               ", but this process sees ", count);
  if (count == 0) message += "; " + view.why_empty();
  if (count > wanted) message += concat("; choose among them with ", view.name(), ".visible");
  fail(BP_UNAVAILABLE, message);
}

void drop_expired(std::vector<std::weak_ptr<std::function<void()>>>& trims) {
  std::erase_if(trims, [](const auto& entry) { return entry.expired(); });
}

/// Adds a device unless the choice has it.
void add(DeviceChoice& choice, const DevicePtr& device, bool open) {
  if (std::count(choice.devices.begin(), choice.devices.end(), device) > 0) return;
  if (open) device->handle();
  choice.devices.push_back(device);
}

/// Notes why `attempt` failed, unless the cause is the caller's own mistake.
template <class Attempt>
bool try_device(DeviceChoice& choice, std::string_view name, const Attempt& attempt) {
  try {
    attempt();
    return true;
  } catch (const Error& error) {
    if (error.status() == BP_INVALID) throw;
    choice.notes.push_back(concat(printable(name), " was passed over: ", error.what()));
    return false;
  }
}

const bp_device_info* nominal_of(const PluginView& view) {
  const auto& plugin = view.file().plugin;
  return plugin && plugin->nominal() ? &*plugin->nominal() : nullptr;
}

/// Asking a plugin for its devices starts its driver, so `auto` goes by the nominal one first.
bool is_candidate(const PluginView& view) {
  const bp_device_info* nominal = nominal_of(view);
  return !view.is_fallback() && (nominal == nullptr || nominal->priority >= 0);
}

/// Whether `auto` would have taken a device of this candidate, had it any.
bool is_missed(PluginView& view) {
  const PluginState state = view.contents().state;
  if (state == PluginState::ready || state == PluginState::shadowed) return false;
  return nominal_of(view) != nullptr || state != PluginState::no_devices;
}

}  // namespace

Runtime::Runtime(Options options, LogCallback log, void* user)
    : host_memory_(std::make_shared<Memory>()) {
  options = with_environment(std::move(options));
  rank_ = std::make_unique<LocalRank>(find_local_rank(options));
  const size_t threads = choose_threads(options, *rank_);
  host_ = std::make_shared<Host>(std::move(options), log, user, threads);
  host_->pooled_shared = [pool = host_memory_](size_t bytes) {
    const BufferPtr buffer = pool->allocate_shared(bytes);
    return std::shared_ptr<void>(buffer, buffer->address().buffer);
  };
  for (PluginFile& file : load_plugins(host_)) {
    plugins_.push_back(
        std::make_unique<PluginView>(std::move(file), host_->options, *rank_, host_memory_));
  }
  check_options();
  host_memory_->set_limit(host_memory_limit(host_->options));
  for (const auto& view : plugins_) {
    if (view.get() == find_plugin(view->name())) demand_count(*view, host_->options);
  }
}

Runtime::~Runtime() = default;

void Runtime::check_options() const {
  std::vector<std::string> keys;
  for (const auto& view : plugins_) {
    const std::string prefix = view->name() + ".";
    keys.push_back(prefix + "visible");
    keys.push_back(prefix + "count");
    if (const auto& plugin = view->file().plugin) {
      for (const std::string& key : plugin->option_keys()) keys.push_back(key);
    } else if (view.get() == find_plugin(view->name())) {
      // It never said which keys it has. Its failure is reported when it is wanted.
      for (const auto& [key, value] : options()) {
        if (!key.starts_with(prefix)) continue;
        const PluginFault& fault = *view->file().fault;
        if (fault.blames_options)
          fail(BP_INVALID, view->name(), " refuses an option: ", fault.what());
        keys.push_back(key);
      }
    }
  }
  check_runtime_options(options(), keys);
}

const Options& Runtime::options() const { return host_->options; }

void Runtime::log(bp_log_level level, const std::string& message) const {
  host_->log.write(level, message);
}

void Runtime::log_once(bp_log_level level, const std::string& key, const std::string& message) {
  host_->log.write_once(level, key, message);
}

void Runtime::close_log() { host_->log.close(); }

ThreadPool& Runtime::thread_pool() const { return host_->pool; }

PluginView* Runtime::find_plugin(std::string_view name) const {
  PluginView* broken = nullptr;
  for (const auto& view : plugins_) {
    if (view->name() != name) continue;
    if (view->file().plugin) return view.get();
    if (broken == nullptr) broken = view.get();
  }
  return broken;
}

PluginView& Runtime::plugin(std::string_view name) const {
  if (PluginView* view = find_plugin(name)) return *view;
  std::vector<std::string> names;
  std::string crashes;  // Such a file may have had that name.
  for (const auto& view : plugins_) {
    const PluginFile& file = view->file();
    if (file.plugin) names.push_back(view->name());
    if (file.fault && file.fault->state == PluginState::crashed)
      crashes += concat(". ", printable(file.path), ": ", file.fault->what());
  }
  fail(BP_UNAVAILABLE, "no plugin is named ", quote(name), "; found ",
       names.empty() ? "none" : join(names), " in ", join(plugin_folders()),
       ". --plugin FILE or BACKPLANE_PLUGIN_PATH adds others", crashes);
}

DevicePtr Runtime::device(std::string_view name) {
  const DeviceName parsed = parse_device_name(name);
  return plugin(parsed.plugin).device(parsed.number.value_or(0));
}

DeviceChoice Runtime::choose(std::string_view list, bool open) {
  for (const auto& view : plugins_) view->renew();
  DeviceChoice choice;
  std::vector<std::string> names = split(list, ',');
  if (names.empty()) names.emplace_back("auto");
  for (const std::string& name : names) {
    const auto attempt = [&] { add(choice, device(name), open); };
    if (name == "auto") {
      choose_best(choice, open);
    } else if (names.size() == 1) {
      attempt();
    } else {
      try_device(choice, name, attempt);
    }
  }
  choice.named = choice.devices.size();
  add_fallbacks(choice, open);
  if (choice.devices.empty()) {
    fail(BP_UNAVAILABLE, "there is no device to run on: ", join(choice.notes));
  }
  if (std::count(names.begin(), names.end(), "auto") > 0) {
    choice.named = std::max<size_t>(choice.named, 1);
  }
  for (const DevicePtr& device : choice.devices) {
    const std::string& sharing = plugin(device->plugin().name()).contents().sharing;
    if (!sharing.empty()) choice.notes.push_back(sharing);
  }
  return choice;
}

/// Adds nothing if the best device is a fallback.
void Runtime::choose_best(DeviceChoice& choice, bool open) {
  const PluginView* cpu = find_plugin(kFallbackPlugins[0]);
  const int32_t least = cpu != nullptr && cpu->file().plugin ? 1 : 0;
  std::vector<DevicePtr> candidates;
  for (const auto& view : plugins_) {
    if (!is_candidate(*view)) continue;
    if (is_missed(*view)) choice.notes.push_back("passed over " + view->why_empty());
    for (const DevicePtr& device : view->contents().devices) {
      if (device->target().info.priority >= least) candidates.push_back(device);
    }
  }
  while (!candidates.empty()) {
    const auto best = std::max_element(candidates.begin(), candidates.end(), [](auto& a, auto& b) {
      return a->target().info.priority < b->target().info.priority;
    });
    if (try_device(choice, (*best)->name(), [&] { add(choice, *best, open); })) return;
    candidates.erase(best);
  }
}

void Runtime::add_fallbacks(DeviceChoice& choice, bool open) {
  for (const std::string_view name : kFallbackPlugins) {
    // Not passed over if it fails to open: that would leave a program slow for good.
    if (PluginView* view = find_plugin(name);
        view != nullptr && !view->contents().devices.empty()) {
      add(choice, view->device(0), open);
      continue;
    }
    try_device(choice, name, [&] { device(name); });
    std::string& note = choice.notes.back();
    if (std::count(choice.notes.begin(), choice.notes.end(), note) > 1) choice.notes.pop_back();
    if (name == kFallbackPlugins[0] && find_plugin(kFallbackPlugins[1]) != nullptr) {
      choice.notes.emplace_back("without cpu, host work runs on reference, which is much slower");
    }
  }
}

std::optional<Target> Runtime::target(std::string_view name) {
  PluginView* view = find_plugin(name.substr(0, name.find(':')));
  if (view == nullptr) return std::nullopt;
  const auto& plugin = view->file().plugin;
  if (name == view->name() && view->contents().devices.empty() && plugin && plugin->nominal()) {
    return Target{view->name() + ":0", *plugin->nominal(), plugin->declarations()};
  }
  return device(name)->target();
}

bool Runtime::owns(const Device& device) const {
  return std::any_of(plugins_.begin(), plugins_.end(), [&](const auto& view) {
    return view->file().plugin.get() == &device.plugin();
  });
}

void Runtime::on_trim(std::weak_ptr<std::function<void()>> trim) {
  const std::lock_guard lock(trims_mutex_);
  if (trims_.size() == trims_.capacity()) {
    drop_expired(trims_);
    trims_.reserve(2 * trims_.size());
  }
  trims_.push_back(std::move(trim));
}

void Runtime::trim() {
  std::unique_lock lock(trims_mutex_);
  drop_expired(trims_);
  const auto trims = trims_;
  lock.unlock();
  for (const auto& entry : trims) {
    if (const auto trim = entry.lock()) (*trim)();
  }
  each_pool(&Memory::trim);
}

void Runtime::count_run() {
  if (++runs_ % kRunsPerAge == 0) each_pool(&Memory::age);
}

void Runtime::each_pool(void (Memory::*visit)() noexcept) {
  for (const auto& view : plugins_) {
    for (const DevicePtr& device : view->known_devices()) {
      if (const auto own = device->memory(); own != host_memory_) std::invoke(visit, *own);
      if (const auto pinned = device->pinned_memory()) std::invoke(visit, *pinned);
    }
  }
  std::invoke(visit, *host_memory_);
}

}  // namespace bp
