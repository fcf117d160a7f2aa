// Where to look for NVIDIA's libraries on a real machine.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace bp_cuda {

/// Whether the process has loaded a library whose file name starts so.
bool has_loaded(std::string_view prefix);

/// The paths to try for a library, in order. `folders` is the option cuda.libraries.
std::vector<std::string> search_paths(const std::string& file, const std::string& folders);

/// The one path for a part of the loaded library `whole`, which is beside it. Throws
/// BP_UNAVAILABLE if the process already has that part from somewhere else.
std::vector<std::string> search_beside(const std::string& file, const std::string& whole);

}  // namespace bp_cuda
