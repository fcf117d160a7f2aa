// Replaces the plugin's driver/platform.cpp: every NVIDIA library is the one beside this file.
#include "driver/platform.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>
#include <set>

#include "kernels.hpp"

namespace bp_cuda {

constexpr char kAnchor = 0;

std::vector<std::string> library_candidates(const std::string& file,
                                            const std::string& /*folders*/) {
  Dl_info self{};
  dladdr(&kAnchor, &self);
  const std::string path = self.dli_fname;
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const char* missing = std::getenv("HOST_CUDA_WITHOUT");
  const bool absent = missing != nullptr && *missing != '\0' && file.starts_with(missing);
  return {folder + (absent ? file : "libhost_cuda.so")};
}

std::vector<std::string> part_candidates(const std::string& file, const std::string& /*whole*/) {
  return library_candidates(file, "");
}

const void* kernel_image(std::string_view family) {
  static std::mutex mutex;
  static std::set<std::string> images;
  const std::lock_guard lock(mutex);
  return images.insert(std::string(host_cuda::kImagePrefix).append(family)).first->c_str();
}

}  // namespace bp_cuda
