#include "driver/search.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <backplane/plugin.hpp>
#include <cstdlib>
#include <filesystem>

namespace bp_cuda {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

Paths split(std::string_view list) {
  Paths paths;
  for (size_t begin = 0; begin < list.size();) {
    const size_t end = std::min(list.find(':', begin), list.size());
    if (end > begin) paths.emplace_back(list.substr(begin, end - begin));
    begin = end + 1;
  }
  return paths;
}

/// Without relative ones, which would load code from wherever the process happens to be.
Paths folders_in(const char* variable) {
  const char* value = secure_getenv(variable);
  Paths paths = split(value == nullptr ? "" : value);
  std::erase_if(paths, [](const fs::path& path) { return path.is_relative(); });
  return paths;
}

bool is_there(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Paths loaded_objects() {
  Paths paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* list) {
        static_cast<Paths*>(list)->emplace_back(object->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

/// Empty if the process has no library of that name.
fs::path loaded_path(const std::string& file) {
  void* handle = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (handle == nullptr) return {};
  const link_map* object = nullptr;
  fs::path path;
  if (dlinfo(handle, RTLD_DI_LINKMAP, static_cast<void*>(&object)) == 0) path = object->l_name;
  dlclose(handle);
  return path;
}

/// Adds the package folders of a Python installation or environment.
void add_packages_under(const fs::path& prefix, Paths& packages) {
  std::error_code failure;
  Paths found;
  for (fs::directory_iterator entry(prefix / "lib", failure), end; !failure && entry != end;
       entry.increment(failure)) {
    if (!entry->path().filename().native().starts_with("python3")) continue;
    found.push_back(entry->path() / "site-packages");
    found.push_back(entry->path() / "dist-packages");
  }
  std::ranges::sort(found);
  packages.insert(packages.end(), found.begin(), found.end());
}

/// Those that this process has loaded something from, which in a wheel includes this plugin, and
/// those of an environment that the user has activated.
Paths packages_in_use() {
  Paths packages;
  for (const fs::path& object : loaded_objects()) {
    fs::path folder;
    for (const fs::path& name : object) {
      folder /= name;
      if (name != "site-packages" && name != "dist-packages") continue;
      if (std::ranges::count(packages, folder) == 0) packages.push_back(folder);
    }
  }
  for (const fs::path& folder : folders_in("PYTHONPATH")) packages.push_back(folder);
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    for (const fs::path& prefix : folders_in(variable)) add_packages_under(prefix, packages);
  }
  return packages;
}

/// Where a plain `pip install` would have put them.
Paths packages_of_default_python() {
  Paths packages;
  for (const fs::path& folder : folders_in("PATH")) {
    if (!is_there(folder / "python3")) continue;
    add_packages_under(folder / "..", packages);
    break;
  }
  for (const fs::path& home : folders_in("HOME")) add_packages_under(home / ".local", packages);
  add_packages_under("/usr/local", packages);
  return packages;
}

/// NVIDIA's wheels share one folder from CUDA 13 on, but for cuDNN. Before, each had its own.
void add_wheels(const Paths& packages, const std::string& file, std::vector<std::string>& paths) {
  const std::string versioned = "cu" + file.substr(file.rfind('.') + 1);
  for (const fs::path& folder : packages) {
    for (const char* wheel : {versioned.c_str(), "cudnn", "cublas", "cuda_nvrtc"}) {
      const std::string path = folder / "nvidia" / wheel / "lib" / file;
      if (is_there(path) && std::ranges::count(paths, path) == 0) paths.push_back(path);
    }
  }
}

}  // namespace

bool has_loaded(std::string_view prefix) {
  return std::ranges::any_of(loaded_objects(), [&](const fs::path& object) {
    return object.filename().native().starts_with(prefix);
  });
}

// A process can use only one library of a name, since others ask the loader for it by that name.
// For that reason too, the wheels come before the system: PyTorch, imported later, needs its own.
std::vector<std::string> search_paths(const std::string& file, const std::string& folders) {
  if (const fs::path loaded = loaded_path(file); !loaded.empty()) return {loaded};
  std::vector<std::string> paths;
  for (const fs::path& folder : split(folders)) paths.push_back(folder / file);
  add_wheels(packages_in_use(), file, paths);
  paths.push_back(file);
  paths.push_back("/usr/local/cuda/lib64/" + file);
  add_wheels(packages_of_default_python(), file, paths);
  return paths;
}

std::vector<std::string> search_beside(const std::string& file, const std::string& whole) {
  const fs::path home = loaded_path(whole);
  if (home.empty()) return {file};
  const fs::path path = home.parent_path() / file;
  const fs::path loaded = loaded_path(file);
  if (std::error_code ignored; !loaded.empty() && !fs::equivalent(loaded, path, ignored)) {
    throw backplane::plugin::Error(BP_UNAVAILABLE, "this process has loaded " + home.string() +
                                                       " and " + loaded.string() +
                                                       ", which are of different installations");
  }
  return {path};
}

}  // namespace bp_cuda
