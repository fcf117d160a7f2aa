// Finding the plugins of a runtime.
#pragma once

#include "abi/plugin.hpp"

namespace bp {

/// A file that was taken for a plugin, and what came of it.
struct PluginFile {
  std::string name;  ///< The plugin's own, or if it did not load, the one that its file suggests.
  std::string path;
  std::shared_ptr<Plugin> plugin;  ///< Null after a fault.
  std::optional<PluginFault> fault;
};

/// For the whole process.
void add_plugin_folder(std::string folder);
/// The folders of BACKPLANE_PLUGIN_PATH, those added, and then `backplane` beside this library.
std::vector<std::string> plugin_folders();
/// Loads the files of the option "plugin", and then the *.so of those folders. Of two plugins with
/// one name, the first wins. Throws if one of the option's files does not load. Those
/// that the option "isolate" names are loaded only in child processes.
std::vector<PluginFile> load_plugins(const std::shared_ptr<Host>& host);

}  // namespace bp
