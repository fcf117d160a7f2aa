/* A layer for the ICD loader, named in OPENCL_LAYERS. It shows a platform's second device as a GPU
 * with a UUID, 4 MiB of memory and kernels that take small work-groups, and its third as one of
 * OpenCL 1.1. */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_layer.h>
#include <string.h>

enum { kMostDevices = 3, kSmallGroup = 24 };

static const cl_icd_dispatch* next;

static cl_int answer(const void* bytes, size_t size, void* result, size_t* result_size) {
  if (result != NULL) memcpy(result, bytes, size);
  if (result_size != NULL) *result_size = size;
  return CL_SUCCESS;
}

static int is_device(cl_device_id device, int index) {
  cl_platform_id platform = NULL;
  cl_device_id devices[kMostDevices] = {NULL};
  next->clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof(cl_platform_id), &platform, NULL);
  next->clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, kMostDevices, devices, NULL);
  return device == devices[index];
}

static cl_int kernel_info(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info property,
                          size_t room, void* result, size_t* result_size) {
  static const size_t size = kSmallGroup;
  if (property == CL_KERNEL_WORK_GROUP_SIZE && is_device(device, 1)) {
    return answer(&size, sizeof size, result, result_size);
  }
  return next->clGetKernelWorkGroupInfo(kernel, device, property, room, result, result_size);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t* offset,
                     const size_t* items, const size_t* group, cl_uint num_events,
                     const cl_event* events, cl_event* done) {
  cl_device_id device = NULL;
  next->clGetCommandQueueInfo(queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), (void*)&device, NULL);
  if (is_device(device, 1) && group != NULL && group[0] > kSmallGroup) {
    return CL_INVALID_WORK_GROUP_SIZE;
  }
  return next->clEnqueueNDRangeKernel(queue, kernel, rank, offset, items, group, num_events, events,
                                      done);
}

static cl_int device_info(cl_device_id device, cl_device_info property, size_t room, void* result,
                          size_t* result_size) {
  static const cl_device_type type = CL_DEVICE_TYPE_GPU;
  static const cl_ulong memory = 4 << 20;
  static const char extensions[] = "cl_khr_device_uuid";
  static const unsigned char uuid[CL_UUID_SIZE_KHR] = {0xAB, 1, 2, [15] = 0xF0};
  static const char version[] = "OpenCL 1.1 disguised";

  if (is_device(device, 1)) {
    switch (property) {
      case CL_DEVICE_TYPE: return answer(&type, sizeof type, result, result_size);
      case CL_DEVICE_GLOBAL_MEM_SIZE: return answer(&memory, sizeof memory, result, result_size);
      case CL_DEVICE_EXTENSIONS: return answer(extensions, sizeof extensions, result, result_size);
      case CL_DEVICE_UUID_KHR: return answer(uuid, sizeof uuid, result, result_size);
      default: break;
    }
  }
  if (is_device(device, 2) && property == CL_DEVICE_VERSION) {
    return answer(version, sizeof version, result, result_size);
  }
  return next->clGetDeviceInfo(device, property, room, result, result_size);
}

cl_int clGetLayerInfo(cl_layer_info param_name, size_t param_value_size, void* param_value,
                      size_t* param_value_size_ret) {
  static const cl_layer_api_version version = CL_LAYER_API_VERSION_100;
  (void)param_value_size;
  if (param_name != CL_LAYER_API_VERSION) return CL_INVALID_VALUE;
  return answer(&version, sizeof version, param_value, param_value_size_ret);
}

cl_int clInitLayer(cl_uint num_entries, const cl_icd_dispatch* target_dispatch,
                   cl_uint* num_entries_ret, const cl_icd_dispatch** layer_dispatch_ret) {
  static const cl_icd_dispatch layer = {.clGetDeviceInfo = device_info,
                                        .clGetKernelWorkGroupInfo = kernel_info,
                                        .clEnqueueNDRangeKernel = launch};
  (void)num_entries;
  next = target_dispatch;
  *num_entries_ret = sizeof layer / sizeof(void*);
  *layer_dispatch_ret = &layer;
  return CL_SUCCESS;
}
