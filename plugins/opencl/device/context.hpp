// What the whole process shares for one device.
#pragma once

#include <atomic>
#include <mutex>

#include "vendor/driver.hpp"

namespace bp_opencl {

/// A device's OpenCL context, its compiled kernels and the account of its memory. CLBlast's cache
/// never lets go of a context that it has seen, so each device has one, for all runtimes.
class Context {
 public:
  /// Makes it on the first call. It lasts until the process ends.
  static Context& of(cl_device_id device);

  cl_context raw() const { return context_.get(); }
  /// The size of every work-group: a power of two. With one size, drivers that compile a kernel
  /// for each size compile it once. It is settled when the kernels are built.
  size_t lanes() const { return lanes_; }
  /// The kernels, which the first call compiles.
  cl_program program();
  /// All that their binary depends on, besides the kind of device.
  std::string program_name() const;
  /// Empty if the driver gives none, or if the kernels needed smaller work-groups than the name
  /// says.
  std::string binary();
  /// Takes the kernels from such a binary, unless it has them. False if the driver refuses it.
  bool load(std::string_view binary);
  Owned<cl_command_queue> make_queue() const;
  /// The queue that reads this device's memory for copies to other devices.
  cl_command_queue outgoing() const { return outgoing_.get(); }

  cl_mem allocate(size_t bytes);
  void free(cl_mem buffer) noexcept;
  /// OpenCL cannot tell what other processes hold, so this is the most that can be free.
  uint64_t available() const { return memory_ - std::min(memory_, allocated_.load()); }

 private:
  explicit Context(cl_device_id device);
  Owned<cl_program> compile(size_t lanes) const;

  cl_device_id device_;
  size_t most_lanes_;
  std::atomic<size_t> lanes_;
  uint64_t memory_;
  uint64_t largest_buffer_;
  std::atomic<uint64_t> allocated_ = 0;
  Owned<cl_context> context_;
  Owned<cl_command_queue> outgoing_;
  std::mutex building_;
  Owned<cl_program> program_;
};

}  // namespace bp_opencl
