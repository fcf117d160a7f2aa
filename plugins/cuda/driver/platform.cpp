#include "driver/platform.hpp"

#include <algorithm>

asm(".pushsection .rodata\n"
    ".balign 16\n"
    "bp_cuda_fatbin:\n"
    ".incbin \"" BP_CUDA_FATBIN
    "\"\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const unsigned char bp_cuda_fatbin[];

namespace bp_cuda {

std::vector<std::string> library_candidates(const std::string& file, const std::string& folders) {
  std::vector<std::string> candidates;
  for (size_t begin = 0; begin < folders.size();) {
    const size_t end = std::min(folders.find(':', begin), folders.size());
    if (end > begin) candidates.push_back(folders.substr(begin, end - begin) + "/" + file);
    begin = end + 1;
  }
  candidates.push_back(file);
  candidates.push_back("/usr/local/cuda/lib64/" + file);
  return candidates;
}

const void* kernel_image() { return bp_cuda_fatbin; }

}  // namespace bp_cuda
