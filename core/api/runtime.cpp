#include <backplane/binding.h>

#include "api/boundary.hpp"
#include "api/handles.hpp"
#include "exec/eager.hpp"
#include "loader/search.hpp"

using bp::guard;
using bp::required;

bp_status bp_runtime_create(const bp_option* options, size_t num_options, bp_log_callback log,
                            void* user, bp_runtime** runtime) {
  return guard([&] {
    bp_runtime*& result = required(runtime, "runtime");
    bp::Options settings = bp::to_options(options, num_options);
    // This one key may be repeated.
    std::string files;
    for (const bp_option& option : std::span(options, num_options)) {
      if (std::string_view(option.key) != "plugin") continue;
      files += bp::concat(files.empty() ? "" : ":", option.value);
      settings["plugin"] = files;
    }
    auto made = std::make_shared<bp::Runtime>(std::move(settings), log, user);
    result = new bp_runtime{made, bp::make_eager_ops(made)};
  });
}

void bp_runtime_release(bp_runtime* runtime) {
  if (runtime != nullptr) runtime->runtime->close_log();
  delete runtime;
}

bp_status bp_add_plugin_folder(const char* folder) {
  return guard([&] { bp::add_plugin_folder(&required(folder, "folder")); });
}

bp_status bp_runtime_trim(const bp_runtime* runtime) {
  return guard([&] { required(runtime, "runtime").runtime->trim(); });
}
