// The plugin's own kernels, compiled for the host.
#pragma once

#include <cstddef>
#include <string_view>

namespace host_cuda {

struct Kernel {
  const char* name;
  size_t params_bytes;
  void (*body)(const void* params);
};

/// By its symbol in the module; null if there is none.
const Kernel* find_kernel(std::string_view name);

}  // namespace host_cuda
