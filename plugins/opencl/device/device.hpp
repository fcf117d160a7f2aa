// An open device. Its buffers are cl_mem, its queues cl_command_queue and its events cl_event.
#pragma once

#include <map>

#include "device/context.hpp"

namespace bp_opencl {

/// It lacks BP_DEVICE_CONCURRENT, because a cl_kernel holds the arguments of its next launch.
class Device final : public bp::Device {
 public:
  explicit Device(cl_device_id device) : context_(Context::of(device)) {}

  Context& context() const { return context_; }
  /// In `prepare`: compiles the kernels, or takes them from the application's cache.
  void build_kernels(const bp::Call& call);
  cl_kernel kernel(const char* name);

  void* alloc(size_t bytes) override { return context_.allocate(bytes); }
  void free(void* buffer) noexcept override { context_.free(static_cast<cl_mem>(buffer)); }
  void copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) override;
  uint64_t available() override { return context_.available(); }
  void adopt(void* buffer, size_t bytes) override;

  void* create_queue(void* native) override;
  void destroy_queue(void* queue) noexcept override;
  void* record(void* queue) override;
  void wait(void* queue, void* event) override;
  void release_event(void* event) noexcept override { Release()(static_cast<cl_event>(event)); }

 private:
  Context& context_;
  std::string program_name_ = context_.program_name();
  bool cached_ = false;  ///< A cache has been asked for the kernels.
  std::map<std::string, Owned<cl_kernel>> kernels_;
};

}  // namespace bp_opencl
