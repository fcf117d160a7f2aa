#include "device/view.hpp"

#include <algorithm>

#include "abi/on_demand.hpp"
#include "base/error.hpp"
#include "base/memory_options.hpp"

namespace bp {

PluginView::PluginView(PluginFile file, const Options& options, const LocalRank& rank,
                       std::shared_ptr<Memory> host_memory)
    : file_(std::move(file)), rank_(rank), host_memory_(std::move(host_memory)) {
  const auto visible = options.find(name() + ".visible");
  if (visible != options.end()) visible_ = visible->second;
  for (const auto& option : options) {
    if (is_memory_option(option.first)) limits_.insert(option);
  }
}

bool PluginView::is_fallback() const {
  return std::find(kFallbackPlugins.begin(), kFallbackPlugins.end(), name()) !=
         kFallbackPlugins.end();
}

const PluginView::Contents& PluginView::contents() {
  if (const Contents* known = known_) return *known;
  const std::lock_guard lock(looking_);
  if (const Contents* known = known_) return *known;
  known_ = &all_known_.emplace_back(look());
  return all_known_.back();
}

void PluginView::renew() {
  const Contents* known = known_;
  if (known == nullptr || !file_.plugin || file_.plugin->proxy() == nullptr) return;
  const auto is_lost = [](const DevicePtr& device) { return !device->loss().empty(); };
  if (known->state == PluginState::crashed || std::ranges::any_of(known->devices, is_lost))
    known_.compare_exchange_strong(known, nullptr);
}

std::span<const DevicePtr> PluginView::known_devices() const {
  const Contents* known = known_;
  if (known == nullptr) return {};
  return known->devices;
}

DevicePtr PluginView::device(size_t number) {
  renew();
  const std::vector<DevicePtr>& devices = contents().devices;
  if (number < devices.size()) return devices[number];
  if (devices.empty()) fail(BP_UNAVAILABLE, "cannot use ", why_empty());
  std::string message = concat("there is no ", name(), ":", number, ": this process sees ",
                               counted(devices.size(), "device"), " of ", name());
  if (rank_.count > 1 && !is_fallback()) {
    message += concat(", because ", rank_.launcher, " started ", rank_.count,
                      " ranks here; use device 0, or set per_rank=off");
  }
  fail(BP_UNAVAILABLE, message);
}

std::string PluginView::why_empty() {
  return concat(name(), " (", bp::name(contents().state), "): ", contents().reason);
}

PluginView::Contents PluginView::look() {
  Contents found;
  try {
    if (file_.fault) throw PluginFault(*file_.fault);
    std::vector<ListedDevice> listed = narrow_to_visible(file_.plugin->enumerate());
    found.sharing = narrow_to_rank(listed);
    for (const ListedDevice& device : listed) {
      const size_t number = found.devices.size();
      found.devices.push_back(std::make_shared<Device>(file_.plugin, device, number, host_memory_));
      Device& made = *found.devices.back();
      if (!made.target().host_memory())
        made.memory()->set_limit(device_memory_limit(limits_, made.name()));
    }
  } catch (const PluginFault& fault) {
    found.state = fault.state;
    found.reason = fault.what();
  }
  return found;
}

std::vector<ListedDevice> PluginView::narrow_to_visible(
    const std::vector<ListedDevice>& listed) const {
  if (!visible_) return listed;
  std::vector<std::string> ids;
  for (const ListedDevice& device : listed) ids.emplace_back(device.info.id);
  std::vector<bool> taken(listed.size());
  std::vector<ListedDevice> visible;
  for (const std::string& entry : split(*visible_, ',')) {
    const size_t by_id = std::find(ids.begin(), ids.end(), entry) - ids.begin();
    const size_t number = parse_count(entry).value_or(by_id);
    if (number >= listed.size()) {
      fail(BP_INVALID, name(), ".visible names ", quote(entry), ", but ", name(), " has ",
           counted(listed.size(), "device"), ", numbered from 0: ", join(ids, 16));
    }
    if (taken[number]) fail(BP_INVALID, name(), ".visible names device ", number, " twice");
    taken[number] = true;
    visible.push_back(listed[number]);
  }
  if (visible.empty()) throw PluginFault{PluginState::no_devices, name() + ".visible is empty"};
  return visible;
}

std::string PluginView::narrow_to_rank(std::vector<ListedDevice>& listed) const {
  const bool accelerator =
      !is_fallback() && listed[0].original != nullptr && !joins_on_demand(listed[0].info);
  if (rank_.count == 1 || !accelerator) return "";
  const size_t count = listed.size();
  const size_t number = rank_.index % count;
  listed = {listed[number]};
  const std::string device = concat(name(), ":0 (", printable(listed[0].info.id), ")");
  // The scheduler may have shown each rank a different single device. Nothing here can tell.
  if (count == 1) {
    return concat(device, " is the only one visible, and is shared by the ", rank_.count,
                  " local ranks unless each was shown its own");
  }
  const size_t users = (rank_.count / count) + (number < rank_.count % count ? 1 : 0);
  if (users == 1) return "";
  return concat(device, " is shared by ", users, " of the ", rank_.count, " local ranks");
}

}  // namespace bp
