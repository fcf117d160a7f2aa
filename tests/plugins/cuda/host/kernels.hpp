// The plugin's own kernels, compiled for the host.
#pragma once

#include <cstddef>
#include <string_view>

namespace host_cuda {

/// Making one adds it to those that find_kernel knows.
struct Kernel {
  Kernel(const char* source, const char* symbol, size_t bytes, void (*run)(const void*)) noexcept;

  std::string_view file;
  const char* name;
  size_t params_bytes;
  void (*body)(const void* params);
  const Kernel* previous;
};

/// What the host build has for a module's image: this, and then the name of its family.
constexpr std::string_view kImagePrefix = "family ";

/// By its symbol in the module; null if there is none.
const Kernel* find_kernel(std::string_view name);

}  // namespace host_cuda
