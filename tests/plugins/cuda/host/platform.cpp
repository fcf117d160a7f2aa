// Replaces the plugin's driver/platform.cpp: every NVIDIA library is the one beside this file.
#include "driver/platform.hpp"

#include <dlfcn.h>

#include <cstdint>
#include <cstdlib>

namespace bp_cuda {

std::vector<std::string> library_candidates(const std::string& file,
                                            const std::string& /*folders*/) {
  Dl_info self{};
  dladdr(kernel_image(), &self);
  const std::string path = self.dli_fname;
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const char* missing = std::getenv("HOST_CUDA_WITHOUT");
  const bool absent = missing != nullptr && *missing != '\0' && file.starts_with(missing);
  return {folder + (absent ? file : "libhost_cuda.so")};
}

const void* kernel_image() {
  static constexpr uint32_t fatbin_magic = 0xba55ed50;
  return &fatbin_magic;
}

}  // namespace bp_cuda
