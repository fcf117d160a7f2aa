// Loads a vendor's library when it is first needed, so that the plugin links none, loads on any
// machine, and can say what is missing.
#pragma once

#include <dlfcn.h>

#include <backplane/plugin.hpp>

namespace backplane::plugin {

/// A shared library. It is never closed, since drivers leave threads running in theirs.
class Library {
 public:
  /// Opens the first of `paths` that loads, or with none, `file` wherever the system finds it. A
  /// failure here or in `find` throws an Error with this status. The default suits the listing of
  /// devices; in a kernel, BP_UNSUPPORTED reroutes the node. `binding` is dlopen's.
  explicit Library(std::string file, std::vector<std::string> paths = {},
                   bp_status status = BP_MISSING_LIBRARY, int binding = RTLD_NOW)
      : file_(std::move(file)), status_(status) {
    if (paths.empty()) paths.push_back(file_);
    std::string tried;
    for (const std::string& path : paths) {
      handle_ = dlopen(path.c_str(), binding | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      const std::string why = dlerror();
      const size_t slash = path.rfind('/');
      tried += tried.empty() ? "" : ", ";
      tried += slash == path.npos ? "LD_LIBRARY_PATH, the system's folders" : path.substr(0, slash);
      if (why.rfind(path + ": cannot open", 0) != 0) tried += " (" + why + ")";
    }
    throw Error(status_, "cannot load " + file_ + "; looked in " + tried);
  }

  /// Never null.
  template <class Function>
  Function* find(const char* name) const {
    if (void* symbol = dlsym(handle_, name)) return reinterpret_cast<Function*>(symbol);
    throw Error(status_, file_ + " is too old: it lacks " + name);
  }

 private:
  std::string file_;
  bp_status status_;
  void* handle_ = nullptr;
};

/// The process's one `Api`: a struct of a Library and its functions. The first call to succeed
/// makes it. It is never destroyed, since a driver's threads may call back while the process exits.
template <class Api>
__attribute__((visibility("hidden"))) Api& load_once() {
  static Api& api = *new Api;
  return api;
}

}  // namespace backplane::plugin

/// Declares a member that points to a function of the vendor's header, found in the earlier member
/// `library`. A name that the header redefines, as to `name_v2`, is looked up as that.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define BACKPLANE_FUNCTION(name) \
  decltype(&::name) name = library.find<decltype(::name)>(BACKPLANE_QUOTE(name))
// NOLINTEND(bugprone-macro-parentheses)
#define BACKPLANE_QUOTE(name) #name
