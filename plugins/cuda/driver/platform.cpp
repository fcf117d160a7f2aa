#include "driver/platform.hpp"

#include "driver/search.hpp"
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
  return search_paths(file, folders);
}

std::vector<std::string> part_candidates(const std::string& file, const std::string& whole) {
  return search_beside(file, whole);
}

const void* kernel_image(std::string_view family) {
#define BP_FIND(name) \
  if (family == #name) return bp_fatbin_##name;
  BP_CUDA_FAMILIES(BP_FIND)
  throw bp::Error(BP_FAILED, "the plugin was built without " + std::string(family) + ".cu");
}

}  // namespace bp_cuda
