#include "device/context.hpp"

#include <algorithm>
#include <bit>
#include <map>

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
  lanes_ = std::min(std::bit_floor(query<size_t>(read, device, CL_DEVICE_MAX_WORK_GROUP_SIZE)),
                    kMostLanes);
  memory_ = query<cl_ulong>(read, device, CL_DEVICE_GLOBAL_MEM_SIZE);
  largest_buffer_ =
      std::min(query<cl_ulong>(read, device, CL_DEVICE_MAX_MEM_ALLOC_SIZE), kLargestBuffer);
  outgoing_ = make_queue();
}

std::string Context::build_options() const {
  // Some drivers print the number of warnings.
  return "-w -DLANES=" + std::to_string(lanes_);
}

cl_program Context::program() {
  const std::lock_guard lock(building_);
  if (program_) return program_.get();
  const char* source = kProgram;
  auto made = create("make a program", cl().clCreateProgramWithSource, raw(), 1, &source, nullptr);
  const cl_int status =
      cl().clBuildProgram(made.get(), 1, &device_, build_options().c_str(), nullptr, nullptr);
  if (status == CL_BUILD_PROGRAM_FAILURE) {
    throw bp::Error(BP_FAILED, "the driver cannot compile the kernels: " +
                                   query_text(cl().clGetProgramBuildInfo, made.get(), device_,
                                              CL_PROGRAM_BUILD_LOG));
  }
  check(status, "compile the kernels");
  program_ = std::move(made);
  return program_.get();
}

std::string Context::program_name() const {
  return "kernels\n" + query_text(cl().clGetDeviceInfo, device_, CL_DRIVER_VERSION) + "\n" +
         query_text(cl().clGetDeviceInfo, device_, CL_DEVICE_VERSION) + "\n" + build_options() +
         "\n" + kProgram;
}

std::string Context::binary() {
  const auto read = cl().clGetProgramInfo;
  cl_program built = program();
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
  if (!made || cl().clBuildProgram(made.get(), 1, &device_, build_options().c_str(), nullptr,
                                   nullptr) != CL_SUCCESS) {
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
