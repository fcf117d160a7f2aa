#include "driver/driver.hpp"

#include <unistd.h>

#include <cstdlib>

namespace bp_cuda {
namespace {

using backplane::plugin::Error;

constexpr int kMajor = 1000;  // Versions are 1000 * major + 10 * minor.

bp::Library open_driver(const std::string& folders) {
  try {
    return open_library("libcuda.so.1", folders);
  } catch (const Error& error) {
    throw Error(BP_UNAVAILABLE, std::string("no NVIDIA driver: ") + error.what());
  }
}

[[noreturn]] void no_devices() {
  std::string reason = "the NVIDIA driver shows no device";
  if (const char* mask = std::getenv("CUDA_VISIBLE_DEVICES")) {
    reason += std::string(" (CUDA_VISIBLE_DEVICES is \"") + mask + "\")";
  }
  throw Error(BP_UNSUPPORTED, reason);
}

}  // namespace

Driver::Driver(const std::string& folders) : library(open_driver(folders)), process_(getpid()) {
  const CUresult started = cuInit(0);
  if (started == CUDA_ERROR_NO_DEVICE) no_devices();
  if (started == CUDA_ERROR_STUB_LIBRARY) {
    throw Error(BP_UNAVAILABLE, "no NVIDIA driver: libcuda.so.1 is the CUDA toolkit's stub");
  }
  if (started != CUDA_SUCCESS) {
    const char* hint = started == CUDA_ERROR_NOT_INITIALIZED
                           ? "; it never does in a fork of a process that has used CUDA"
                           : "";
    throw Error(BP_UNAVAILABLE, "the NVIDIA driver cannot start: " + describe(started) + hint);
  }
  int version = 0;
  check(cuDriverGetVersion(&version), "read the driver's version");
  if (version / kMajor < CUDA_VERSION / kMajor) {
    throw Error(BP_UNAVAILABLE, "the NVIDIA driver is for CUDA " +
                                    std::to_string(version / kMajor) +
                                    ", and this plugin needs one for CUDA " +
                                    std::to_string(CUDA_VERSION / kMajor) + " or later");
  }
  int count = 0;
  check(cuDeviceGetCount(&count), "count the devices");
  if (count == 0) no_devices();
}

std::string Driver::describe(CUresult result) const {
  const char* name = nullptr;
  const char* text = nullptr;
  cuGetErrorName(result, &name);
  cuGetErrorString(result, &text);
  if (name == nullptr || text == nullptr) return "CUDA error " + std::to_string(result);
  return std::string(text) + " (" + name + ")";
}

void Driver::check(CUresult result, const char* doing) const {
  if (result == CUDA_SUCCESS) return;
  throw Error(result == CUDA_ERROR_OUT_OF_MEMORY ? BP_OUT_OF_MEMORY : BP_FAILED,
              std::string("cannot ") + doing + ": " + describe(result));
}

int Driver::attribute(CUdevice device, CUdevice_attribute which) const {
  int value = 0;
  check(cuDeviceGetAttribute(&value, which, device), "read a device's attributes");
  return value;
}

int Driver::capability(CUdevice device) const {
  return (10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
         attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

bool Driver::forked() const { return getpid() != process_; }

}  // namespace bp_cuda
