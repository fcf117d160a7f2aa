#include "loader/search.hpp"

#include <dirent.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdlib>
#include <system_error>

#include "base/error.hpp"
#include "base/fork.hpp"
#include "isolate/remote_plugin.hpp"
#include "loader/library.hpp"

namespace bp {
namespace {

using PathText = std::array<char, PATH_MAX>;

PathText locate_library() noexcept {
  PathText path{};
  Dl_info info{};
  if (dladdr(reinterpret_cast<void*>(&locate_library), &info) == 0 ||
      realpath(info.dli_fname, path.data()) == nullptr) {
    path[0] = '\0';
  }
  return path;
}

// Resolved while the library loads: its path may be relative, and the application may move on.
const PathText kLibraryPath = locate_library();

/// Empty, with errno set, if there is no such file.
std::string real_path(const std::string& path) {
  PathText resolved;
  return realpath(path.c_str(), resolved.data()) == nullptr ? "" : resolved.data();
}

std::vector<std::string> libraries_in(const std::string& folder) {
  struct Close {
    void operator()(DIR* listing) const { closedir(listing); }
  };
  std::vector<std::string> paths;
  const std::unique_ptr<DIR, Close> listing(opendir(folder.c_str()));
  while (const dirent* entry = listing ? readdir(listing.get()) : nullptr) {
    const std::string_view file = entry->d_name;
    if (file.ends_with(".so") && !file.starts_with('.')) paths.push_back(concat(folder, "/", file));
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

/// "acme" for ".../acme.so" and ".../libacme.so".
std::string suggested_name(std::string_view path) {
  std::string_view file = path.substr(path.rfind('/') + 1);
  if (file.starts_with("lib")) file.remove_prefix(3);
  return printable(file.substr(0, file.find('.')));
}

/// Empty if this library's own path is unknown.
std::string own_folder() {
  const std::string_view library = kLibraryPath.data();
  return library.empty() ? "" : concat(library.substr(0, library.rfind('/')), "/backplane");
}

std::vector<std::string> isolated_names(const Host& host) {
  return split(option_text(host.options, "isolate"), ',');
}

/// Only a plugin can tell its name. So if any is to be isolated, a child loads every file first.
std::shared_ptr<Plugin> open_plugin(const PluginFile& file, const std::shared_ptr<Host>& host) {
  const std::vector<std::string> names = isolated_names(*host);
  if (!names.empty()) {
    auto proxy = std::make_unique<isolate::RemotePlugin>(own_folder() + "/backplane-isolate",
                                                         file.path, file.name, host);
    if (std::ranges::count(names, "all") + std::ranges::count(names, proxy->table().name) > 0)
      return std::make_shared<Plugin>(std::move(proxy), host);
  }
  return std::make_shared<Plugin>(load_entry_point(file.path), host);
}

/// A misspelt name would leave its plugin in this process, unnoticed.
void check_isolated_names(const Host& host, std::span<const PluginFile> files) {
  std::vector<std::string> found;
  for (const PluginFile& file : files) {
    // It may have any name.
    if (file.fault && file.fault->state == PluginState::crashed) return;
    found.push_back(file.name);
  }
  for (const std::string& name : isolated_names(host)) {
    if (name == "all" || std::ranges::count(found, name) > 0) continue;
    fail(BP_INVALID, "the option 'isolate' names ", quote(name), ", which is not a plugin; found ",
         found.empty() ? "none" : join(found));
  }
}

/// Returns the file's entry, which is an old one if it was reached before by another route.
const PluginFile& load(const std::string& path, const std::shared_ptr<Host>& host,
                       std::vector<PluginFile>& files) {
  PluginFile file{suggested_name(path), real_path(path), nullptr, std::nullopt};
  if (file.path.empty()) {
    file.fault = {PluginState::failed, std::generic_category().message(errno)};
    file.path = path;
    return files.emplace_back(std::move(file));
  }
  for (const PluginFile& earlier : files) {
    if (earlier.path == file.path) return earlier;
  }
  try {
    std::shared_ptr<Plugin> plugin = open_plugin(file, host);
    file.name = plugin->name();
    for (const PluginFile& earlier : files) {
      if (earlier.plugin && earlier.name == file.name) {
        throw PluginFault{PluginState::shadowed, printable(earlier.path) + " has the same name"};
      }
    }
    file.plugin = std::move(plugin);
  } catch (const PluginFault& fault) {
    file.fault = fault;
  }
  return files.emplace_back(std::move(file));
}

std::string describe(const PluginFile& file) {
  return concat("cannot load the plugin ", quote(file.path), " (", name(file.fault->state),
                "): ", file.fault->what());
}

struct AddedFolders {
  LeafMutex mutex;
  std::vector<std::string> paths;
};

/// Never destroyed, since a runtime may be made while the process exits.
AddedFolders& added_folders() {
  static auto* const folders = new AddedFolders;
  return *folders;
}

}  // namespace

void add_plugin_folder(std::string folder) {
  AddedFolders& added = added_folders();
  const std::lock_guard lock(added.mutex);
  added.paths.push_back(std::move(folder));
}

std::vector<std::string> plugin_folders() {
  const char* listed = secure_getenv("BACKPLANE_PLUGIN_PATH");
  std::vector<std::string> folders = split(listed == nullptr ? "" : listed, ':');
  {
    AddedFolders& added = added_folders();
    const std::lock_guard lock(added.mutex);
    folders.insert(folders.end(), added.paths.begin(), added.paths.end());
  }
  if (std::string own = own_folder(); !own.empty()) folders.push_back(std::move(own));
  return folders;
}

std::vector<PluginFile> load_plugins(const std::shared_ptr<Host>& host) {
  isolate::read_timeout(host->options);
  std::vector<PluginFile> files;
  for (const std::string& path : split(option_text(host->options, "plugin"), ':')) {
    const PluginFile& file = load(path, host, files);
    if (file.fault) fail(BP_UNAVAILABLE, describe(file));
  }
  for (const std::string& folder : plugin_folders()) {
    for (const std::string& path : libraries_in(folder)) load(path, host, files);
  }
  for (const PluginFile& file : files) {
    if (!file.fault) {
      host->log.write(BP_LOG_DEBUG, concat("loaded ", file.name, " from ", printable(file.path)));
    } else {
      const bool harmless = file.fault->state == PluginState::shadowed;
      host->log.write(harmless ? BP_LOG_DEBUG : BP_LOG_WARNING, describe(file));
    }
  }
  check_isolated_names(*host, files);
  return files;
}

}  // namespace bp
