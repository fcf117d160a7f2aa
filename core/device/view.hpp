// One plugin's part of the device view.
#pragma once

#include <array>
#include <list>

#include "device/memory.hpp"
#include "device/rank.hpp"
#include "loader/search.hpp"

namespace bp {

/// What the driver shows, narrowed by PLUGIN.visible and then by rank, and numbered from 0.
/// Thread-safe.
class PluginView {
 public:
  struct Contents {
    PluginState state = PluginState::ready;
    std::string reason;  ///< Why there is no device.
    std::vector<DevicePtr> devices;
    std::string sharing;  ///< Empty, unless other ranks may have the same device.
  };

  PluginView(PluginFile file, const Options& options, const LocalRank& rank,
             std::shared_ptr<Memory> host_memory);

  const std::string& name() const { return file_.name; }
  const PluginFile& file() const { return file_; }
  /// Whether it is one of the host's plugins that end every list of devices.
  bool is_fallback() const;
  /// Asks the driver the first time. Throws if PLUGIN.visible names a device that is not there.
  const Contents& contents();
  /// If an isolated plugin's process has ended, the next `contents` has new devices.
  void renew();
  /// The devices, if they have been asked for.
  std::span<const DevicePtr> known_devices() const;
  /// Throws, with the reason, if the view has no such device.
  DevicePtr device(size_t number);
  /// "acme (no driver): ...", for a plugin without devices.
  std::string why_empty();

 private:
  Contents look();
  std::vector<ListedDevice> narrow_to_visible(const std::vector<ListedDevice>& listed) const;
  std::string narrow_to_rank(std::vector<ListedDevice>& listed) const;

  PluginFile file_;
  std::optional<std::string> visible_;
  Options limits_;  ///< The options that cap memory.
  LocalRank rank_;
  std::shared_ptr<Memory> host_memory_;
  CallMutex looking_;
  std::atomic<const Contents*> known_ = nullptr;
  std::list<Contents> all_known_;  ///< The application may hold the names of earlier devices.
};

/// In the order in which they are tried.
constexpr std::array<std::string_view, 2> kFallbackPlugins = {"cpu", "reference"};

}  // namespace bp
