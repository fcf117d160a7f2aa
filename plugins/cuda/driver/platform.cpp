#include "driver/platform.hpp"

#include <algorithm>

#include "families.hpp"

#define BP_EMBED(family)                       \
  asm(".pushsection .rodata\n"                 \
      ".balign 16\n"                           \
      "bp_fatbin_" #family                     \
      ":\n"                                    \
      ".incbin \"" BP_CUDA_FATBINS "/" #family \
      ".fatbin\"\n"                            \
      ".popsection");                          \
  extern "C" __attribute__((visibility("hidden"))) const unsigned char bp_fatbin_##family[];
BP_CUDA_FAMILIES(BP_EMBED)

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

const void* kernel_image(std::string_view family) {
#define BP_FIND(name) \
  if (family == #name) return bp_fatbin_##name;
  BP_CUDA_FAMILIES(BP_FIND)
  throw bp::Error(BP_FAILED, "the plugin was built without " + std::string(family) + ".cu");
}

}  // namespace bp_cuda
