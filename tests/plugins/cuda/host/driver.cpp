// The driver's devices, contexts and memory.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "machine.hpp"

using host_cuda::context_stack;
using host_cuda::current_context;
using host_cuda::Machine;

namespace {

char* pointer_to(CUdeviceptr address) {
  return reinterpret_cast<char*>(address);  // NOLINT(performance-no-int-to-ptr)
}

template <class Body>
CUresult with_device(CUdevice ordinal, const Body& body) {
  Machine machine;
  if (!machine.started()) return CUDA_ERROR_NOT_INITIALIZED;
  if (static_cast<size_t>(ordinal) >= machine.visible().size()) return CUDA_ERROR_INVALID_DEVICE;
  body(machine, *machine.visible()[ordinal]);
  return CUDA_SUCCESS;
}

/// For the calls that need a context, and are illegal while the thread captures.
template <class Body>
CUresult with_memory(const Body& body) {
  Machine machine;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (machine.spoils_capture()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return body(machine, *current_context());
}

}  // namespace

CUresult cuInit(unsigned flags) {
  Machine machine;
  if (flags != 0) return CUDA_ERROR_INVALID_VALUE;
  machine.start();
  if (!machine.started()) return CUDA_ERROR_NOT_INITIALIZED;
  return machine.visible().empty() ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  thread_local std::string text;
  text = "CUresult " + std::to_string(error);
  *name = text.c_str();
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) {
  *text = error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused by the host build";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  const Machine machine;
  if (!machine.started()) return CUDA_ERROR_NOT_INITIALIZED;
  *count = static_cast<int>(machine.visible().size());
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return with_device(ordinal, [&](Machine&, CUctx_st&) { *device = ordinal; });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
  return with_device(device, [&](Machine&, CUctx_st& found) {
    std::snprintf(name, length, "Host stand-in%s (not a GPU)",
                  found.kind == "mig" ? " MIG 1g" : "");
  });
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice device) {
  return with_device(device,
                     [&](Machine& machine, CUctx_st& found) { *uuid = machine.uuid(found); });
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  return with_device(device, [&](Machine& machine, CUctx_st&) { *bytes = machine.capacity(); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  bool known = true;
  const CUresult result = with_device(device, [&](Machine&, CUctx_st& found) {
    switch (attribute) {
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = found.capability() / 10; break;
      case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = found.capability() % 10; break;
      case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = std::stoi(host_cuda::setting("HOST_CUDA_PROCESSORS", "4"));
        break;
      default: known = false;
    }
  });
  return known ? result : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceCanAccessPeer(int* possible, CUdevice device, CUdevice peer) {
  return with_device(device, [&](Machine&, CUctx_st&) { *possible = device != peer ? 1 : 0; });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  return with_device(device, [&](Machine&, CUctx_st& found) {
    if (found.retained++ == 0) host_cuda::log("context " + std::to_string(found.number));
    *context = &found;
  });
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  return with_device(device, [&](Machine&, CUctx_st& found) {
    *flags = 0;
    *active = found.retained > 0 ? 1 : 0;
  });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  return with_device(device, [](Machine& machine, CUctx_st& found) {
    if (found.retained == 0) host_cuda::violation("a context was released twice");
    if (--found.retained > 0) return;
    const auto owned = [&](CUstream stream) {
      return stream->queue->context == &found && !stream->is_default;
    };
    if (!found.allocations.empty() || std::ranges::any_of(machine.streams(), owned)) {
      host_cuda::violation("a context was released before its memory or streams");
    }
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  const Machine machine;
  if (context == nullptr || context->retained == 0) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack().push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = context_stack().back();
  context_stack().pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current_context();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  host_cuda::log("wait");
  return with_memory([&](Machine& machine, CUctx_st& device) {
    if (machine.spoils_captures_on(device, false)) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    machine.finish_device(&device);
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags) {
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return flags != 0 || peer == current_context() ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return with_memory([&](Machine& machine, CUctx_st& device) {
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    void* buffer = machine.allocate(device, bytes);
    if (buffer == nullptr) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = reinterpret_cast<CUdeviceptr>(buffer);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  host_cuda::log("free");
  return with_memory([&](Machine& machine, CUctx_st& device) {
    if (!machine.free(device, pointer_to(address))) host_cuda::violation("a bad cuMemFree");
    return CUDA_SUCCESS;
  });
}

CUresult cuMemGetInfo(size_t* unused, size_t* total) {
  const Machine machine;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  *total = machine.capacity();
  *unused = machine.capacity() - current_context()->in_use;
  return CUDA_SUCCESS;
}

CUresult cuMemHostAlloc(void** pointer, size_t bytes, unsigned /*flags*/) {
  return with_memory([&](Machine& machine, CUctx_st&) {
    constexpr size_t page = 4096;
    if (posix_memalign(pointer, page, bytes) != 0) return CUDA_ERROR_OUT_OF_MEMORY;
    std::memset(*pointer, 0xff, bytes);
    machine.pinned()[static_cast<char*>(*pointer)] = bytes;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* pointer) {
  return with_memory([&](Machine& machine, CUctx_st& device) {
    machine.finish_device(&device);
    if (machine.pinned().erase(static_cast<char*>(pointer)) == 0) {
      host_cuda::violation("a bad cuMemFreeHost");
    }
    std::free(pointer);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* pointer, unsigned flags) {
  Machine machine;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (flags != 0 || !machine.is_pinned(pointer)) return CUDA_ERROR_INVALID_VALUE;
  *address = reinterpret_cast<CUdeviceptr>(pointer);
  return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
  Machine machine;
  const Machine::Place place = machine.find(pointer_to(address));
  const auto give = [&](auto result) {
    std::memcpy(value, &result, sizeof result);
    return CUDA_SUCCESS;
  };
  if (attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE && machine.is_pinned(pointer_to(address))) {
    return give(unsigned{CU_MEMORYTYPE_HOST});
  }
  if (place.device == nullptr) return CUDA_ERROR_INVALID_VALUE;
  const auto& visible = machine.visible();
  switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: return give(unsigned{CU_MEMORYTYPE_DEVICE});
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
      return give(static_cast<int>(std::ranges::find(visible, place.device) - visible.begin()));
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
      return give(reinterpret_cast<CUdeviceptr>(place.start));
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: return give(place.size);
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

namespace {

/// Queues a copy, once the device ends of it are known to lie in their devices' allocations. A
/// null context means the host.
CUresult copy(void* to, CUcontext to_device, const void* from, CUcontext from_device, size_t bytes,
              CUstream stream) {
  Machine machine;
  if (!machine.is_current(stream)) return CUDA_ERROR_INVALID_HANDLE;
  const auto lies_in = [&](CUcontext device, const void* address) {
    return device == nullptr ? machine.find(address).device == nullptr
                             : machine.holds(device, address, bytes);
  };
  if (!lies_in(to_device, to) || !lies_in(from_device, from)) return CUDA_ERROR_INVALID_VALUE;
  CUcontext own = current_context();
  CUcontext peer = from_device != nullptr && from_device != own ? from_device : to_device;
  if (peer == own) peer = nullptr;
  if (peer != nullptr) host_cuda::log("peer copy");
  Machine::enqueue(*stream, [=] {
    if (peer != nullptr) Machine::expose(*peer, true);
    std::memmove(to, from, bytes);
    if (peer != nullptr) Machine::expose(*peer, false);
  });
  return CUDA_SUCCESS;
}

}  // namespace

// With pageable memory these may finish early or late. Late is the harder case.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  host_cuda::log("upload");
  return copy(pointer_to(to), current_context(), from, nullptr, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  host_cuda::log("download");
  return copy(to, nullptr, pointer_to(from), current_context(), bytes, stream);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return copy(pointer_to(to), current_context(), pointer_to(from), current_context(), bytes,
              stream);
}

CUresult cuMemcpyPeerAsync(CUdeviceptr to, CUcontext to_context, CUdeviceptr from,
                           CUcontext from_context, size_t bytes, CUstream stream) {
  return copy(pointer_to(to), to_context, pointer_to(from), from_context, bytes, stream);
}
