// The CUDA driver API. The plugin uses it rather than the runtime API because it has no notion of
// a current device that could open a GPU by accident, and there is nothing to link.
#pragma once

#include <cuda.h>
#include <sys/types.h>

#include <cstdint>
#include <string>

#include "driver/platform.hpp"

// clang-format off
#define BP_DRIVER_FUNCTIONS(X)                                                                     \
  X(cuInit) X(cuDriverGetVersion) X(cuGetErrorName) X(cuGetErrorString)                            \
  X(cuDeviceGetCount) X(cuDeviceGet) X(cuDeviceGetName) X(cuDeviceGetUuid) X(cuDeviceTotalMem)     \
  X(cuDeviceGetAttribute) X(cuDeviceCanAccessPeer)                                                 \
  X(cuDevicePrimaryCtxRetain) X(cuDevicePrimaryCtxRelease) X(cuDevicePrimaryCtxGetState)           \
  X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuCtxEnablePeerAccess) X(cuCtxSynchronize)              \
  X(cuModuleLoadData) X(cuModuleUnload) X(cuModuleGetFunction) X(cuLaunchKernel)                   \
  X(cuMemAlloc) X(cuMemFree) X(cuMemGetInfo) X(cuMemHostAlloc) X(cuMemFreeHost)                    \
  X(cuMemHostGetDevicePointer) X(cuPointerGetAttribute)                                            \
  X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemcpyPeerAsync)              \
  X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamGetCtx) X(cuStreamSynchronize)                    \
  X(cuStreamWaitEvent) X(cuStreamBeginCapture) X(cuStreamEndCapture)                               \
  X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventSynchronize)                        \
  X(cuGraphCreate) X(cuGraphAddKernelNode)                                                         \
  X(cuGraphInstantiateWithFlags) X(cuGraphDestroy) X(cuGraphLaunch) X(cuGraphExecDestroy)
// clang-format on

namespace bp_cuda {

class Driver {
 public:
  /// Loads and starts the driver, which opens no device. Throws BP_UNAVAILABLE if there is no
  /// usable driver, and BP_UNSUPPORTED if it shows no device.
  explicit Driver(const std::string& folders);

  /// Throws unless `result` is a success. `doing` completes "cannot ...".
  void check(CUresult result, const char* doing) const;
  /// Whether this process is a child of the one that started the driver, and so cannot use it.
  bool forked() const;
  int attribute(CUdevice device, CUdevice_attribute which) const;
  /// 75 for compute capability 7.5.
  int capability(CUdevice device) const;

  bp::Library library;
  BP_DRIVER_FUNCTIONS(BP_BIND)

 private:
  std::string describe(CUresult result) const;

  pid_t process_;
};

inline CUdeviceptr device_address(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer);
}

inline void* device_pointer(CUdeviceptr address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace bp_cuda
