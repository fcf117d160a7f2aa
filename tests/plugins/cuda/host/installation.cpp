#include "installation.hpp"

#include <cuda.h>
#include <link.h>

#include <set>
#include <string_view>

namespace host_cuda {
namespace {

/// The folders of the loaded libraries whose names start so.
std::set<std::string_view> folders_of(std::string_view prefix) {
  struct Search {
    std::string_view prefix;
    std::set<std::string_view> folders;
  } search{prefix, {}};
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* data) {
        auto& state = *static_cast<Search*>(data);
        const std::string_view path = object->dlpi_name;
        const size_t name = path.rfind('/') + 1;
        if (path.substr(name).starts_with(state.prefix)) state.folders.insert(path.substr(0, name));
        return 0;
      },
      &search);
  return search.folders;
}

}  // namespace

bool cudnn_is_mixed() { return folders_of("libcudnn").size() > 1; }

bool nvrtc_lacks_builtins() { return folders_of("libnvrtc.") != folders_of("libnvrtc-builtins."); }

}  // namespace host_cuda

extern "C" int nvrtcVersion(int* major, int* minor);

int nvrtcVersion(int* major, int* minor) {
  *major = CUDA_VERSION / 1000;
  *minor = 0;
  return 0;
}
