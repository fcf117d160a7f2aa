// Where NVIDIA's libraries and our compiled kernels are. The test build for machines without a GPU
// replaces platform.cpp, and nothing else of the plugin.
#pragma once

#include <backplane/kit/library.hpp>
#include <string_view>

namespace bp_cuda {

namespace bp = backplane::plugin;

/// The paths to try, in order, for a library. `folders` is the option cuda.libraries.
std::vector<std::string> library_candidates(const std::string& file, const std::string& folders);
/// The same for a part of the library `whole`, which is open.
std::vector<std::string> part_candidates(const std::string& file, const std::string& whole);

/// The module of kernels/family.cu, as cuModuleLoadData takes it.
const void* kernel_image(std::string_view family);

/// Throws BP_UNAVAILABLE, saying where it looked.
inline bp::Library open_library(const std::string& file, const std::string& folders) {
  return bp::Library(file, library_candidates(file, folders), BP_UNAVAILABLE, RTLD_LAZY);
}

inline void open_part(const std::string& file, const std::string& whole) {
  const bp::Library part(file, part_candidates(file, whole), BP_UNAVAILABLE, RTLD_LAZY);
}

}  // namespace bp_cuda

/// For lists of functions, written as X-macros.
#define BP_BIND(name) BACKPLANE_FUNCTION(name);
