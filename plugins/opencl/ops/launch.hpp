// How an op runs. Its function sees the shapes once, and returns the work to queue in each run.
#pragma once

#include <functional>
#include <span>

#include "device/device.hpp"
#include "vendor/blas.hpp"

namespace bp_opencl {

inline constexpr bp::DTypes kF32{bp::DType::f32};

/// A kernel's argument: a number, a struct of params.h, or an Operand, which is two parameters.
struct Argument {
  template <class T>
  Argument(const T& value) : bytes(&value), size(sizeof value) {}
  Argument(const Operand& tensor) : bytes(&tensor.buffer), size(sizeof(cl_mem)), operand(&tensor) {}

  const void* bytes;
  size_t size;
  const Operand* operand = nullptr;
};

/// One run of one node.
class Launch {
 public:
  explicit Launch(bp::Call& call) : call_(call), device_(call.device<Device>()) {}

  const bp::Call& call() const { return call_; }
  Operand input(size_t index) const;
  Operand output(size_t index) const;
  /// As floats.
  Operand scratch() const;
  /// A buffer that has these numbers now, so that they need not outlive the call.
  Owned<cl_mem> upload(std::span<int> numbers) const;

  /// Queues a kernel with at least `count` work-items.
  void for_elements(const char* kernel, int count, std::initializer_list<Argument> arguments) const;
  /// Queues a kernel with `count` work-groups.
  void for_rows(const char* kernel, int count, std::initializer_list<Argument> arguments) const;
  void multiply(const Product& product) const { bp_opencl::multiply(queue(), product); }

 private:
  cl_command_queue queue() const { return static_cast<cl_command_queue>(call_.queue()); }

  const bp::Call& call_;
  Device& device_;
};

using Work = std::function<void(const Launch&)>;

/// The kernel class of an op whose work `Plan` gives.
template <Work (*Plan)(bp::Call&)>
struct Planned {
  explicit Planned(bp::Call& call) { call.device<Device>().build_kernels(call); }
  Work specialize(bp::Call& call) const { return Plan(call); }
  void run(bp::Call& call, const Work& work) const { work(Launch(call)); }
};

}  // namespace bp_opencl
