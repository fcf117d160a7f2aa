#include "device/context.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <vector>

namespace bp_opencl {
namespace {

constexpr size_t kMostLanes = 64;
/// CLBlast's kernels take offsets into a buffer as 32-bit counts of elements.
constexpr uint64_t kLargestBuffer = sizeof(float) << 31U;

constexpr char kProgram[] =
#include "program.inc"
    ;

Owned<cl_context> make_context(cl_device_id device) {
  auto* platform = query<cl_platform_id>(cl().clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM,
                                              reinterpret_cast<cl_context_properties>(platform), 0};
  return create("make a context", cl().clCreateContext, properties, 1, &device, nullptr, nullptr);
}

std::string build_options(size_t lanes) {
  // Some drivers print the number of warnings.
  return "-w -DLANES=" + std::to_string(lanes);
}

/// The largest power of two that every kernel takes as a work-group. A kernel that needs many
/// registers takes less than its device does.
size_t largest_group(cl_program program, cl_device_id device) {
  cl_uint count = 0;
  check(cl().clCreateKernelsInProgram(program, 0, nullptr, &count), "list the kernels");
  std::vector<cl_kernel> raw(count);
  check(cl().clCreateKernelsInProgram(program, count, raw.data(), nullptr), "list the kernels");
  const std::vector<Owned<cl_kernel>> kernels(raw.begin(), raw.end());
  size_t largest = kMostLanes;
  for (const Owned<cl_kernel>& kernel : kernels) {
    size_t size = 0;
    check(cl().clGetKernelWorkGroupInfo(kernel.get(), device, CL_KERNEL_WORK_GROUP_SIZE,
                                        sizeof size, &size, nullptr),
          "read a kernel's limits");
    largest = std::clamp<size_t>(size, 1, largest);
  }
  return std::bit_floor(largest);
}

}  // namespace

Context& Context::of(cl_device_id device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<cl_device_id, Context*>;
  const std::lock_guard lock(mutex);
  Context*& context = contexts[device];
  if (context == nullptr) context = new Context(device);
  return *context;
}

Context::Context(cl_device_id device) : device_(device), context_(make_context(device)) {
  const auto read = cl().clGetDeviceInfo;
  most_lanes_ = std::min(std::bit_floor(query<size_t>(read, device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
                         kMostLanes);
  lanes_ = most_lanes_;
  memory_ = query<cl_ulong>(read, device, CL_DEVICE_GLOBAL_MEM_SIZE);
  largest_buffer_ =
      std::min(query<cl_ulong>(read, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE), kLargestBuffer);
  outgoing_ = make_queue();
}

Owned<cl_program> Context::compile(size_t lanes) const {
  const char* source = kProgram;
  auto made = create("make a program", cl().clCreateProgramWithSource, raw(), 1, &source, nullptr);
  const cl_int status =
      cl().clBuildProgram(made.get(), 1, &device_, build_options(lanes).c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    throw bp::Error(BP_FAILED, "the driver cannot compile the kernels: " +
                                   query_text(cl().clGetProgramBuildInfo, made.get(), device_,
                                              CL_PROGRAM_BUILD_LOG));
  }
  check(status, "compile the kernels");
  return made;
}

cl_program Context::program() {
  const std::lock_guard lock(building_);
  while (!program_) {
    Owned<cl_program> made = compile(lanes_);
    const size_t allowed = largest_group(made.get(), device_);
    if (allowed >= lanes_) program_ = std::move(made);
    lanes_ = std::min(lanes_.load(), allowed);
  }
  return program_.get();
}

std::string Context::program_name() const {
  return "kernels\n" + query_text(cl().clGetDeviceInfo, device_, CL_DRIVER_VERSION) + "\n" +
         query_text(cl().clGetDeviceInfo, device_, CL_DEVICE_VERSION) + "\n" +
         build_options(most_lanes_) + "\n" + kProgram;
}

std::string Context::binary() {
  const auto read = cl().clGetProgramInfo;
  cl_program built = program();
  if (lanes_ != most_lanes_) return "";
  size_t size = 0;
  if (read(built, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, nullptr) != CL_SUCCESS) return "";
  std::string bytes(size, '\0');
  char* places[] = {bytes.data()};
  return read(built, CL_PROGRAM_BINARIES, sizeof places, places, nullptr) == CL_SUCCESS ? bytes
                                                                                        : "";
}

bool Context::load(std::string_view binary) {
  const std::lock_guard lock(building_);
  if (program_) return true;
  const size_t size = binary.size();
  const auto* bytes = reinterpret_cast<const unsigned char*>(binary.data());
  Owned<cl_program> made(
      cl().clCreateProgramWithBinary(raw(), 1, &device_, &size, &bytes, nullptr, nullptr));
  if (!made ||
      cl().clBuildProgram(made.get(), 1, &device_, build_options(lanes_).c_str(), nullptr,
                          nullptr) != CL_SUCCESS ||
      largest_group(made.get(), device_) < most_lanes_) {
    return false;
  }
  program_ = std::move(made);
  return true;
}

Owned<cl_command_queue> Context::make_queue() const {
  return create("make a queue", cl().clCreateCommandQueue, raw(), device_, 0);
}

cl_mem Context::allocate(size_t bytes) {
  // Drivers commit memory when it is first used, which is too late to move the work elsewhere.
  const uint64_t most = std::min(available(), largest_buffer_);
  if (bytes > most) {
    throw bp::Error(BP_OUT_OF_MEMORY, "a buffer can have " + std::to_string(most) + " bytes");
  }
  auto buffer = create("allocate", cl().clCreateBuffer, raw(), CL_MEM_READ_WRITE, bytes, nullptr);
  allocated_ += bytes;
  return buffer.release();
}

void Context::free(cl_mem buffer) noexcept {
  size_t bytes = 0;
  cl().clGetMemObjectInfo(buffer, CL_MEM_SIZE, sizeof bytes, &bytes, nullptr);
  allocated_ -= bytes;
  Release()(buffer);
}

}  // namespace bp_opencl
