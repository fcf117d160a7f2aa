// A dense row-major array in one memory space.
#pragma once

#include "base/dtype.hpp"
#include "device/memory.hpp"

namespace bp {

/// Copies share the buffer.
struct Tensor {
  DType dtype = DType::unknown;
  Shape shape;
  BufferPtr buffer;  ///< Never null, even for no elements. May be longer than the tensor.
  /// The device that it was made for; null for plain host memory. Only this tells apart the devices
  /// that share the host's memory.
  DevicePtr device;

  size_t bytes() const { return byte_count(dtype, shape); }
};

/// Uninitialised. A null device means plain host memory.
Tensor allocate_tensor(const DevicePtr& device, DType dtype, Shape shape);
/// The tensor on a device, ready to read: a copy, or the same buffer if the space is the same.
Tensor move_tensor(const Tensor& tensor, const DevicePtr& device);
/// Copies the elements between two tensors of one dtype and shape, and returns when it is done.
void copy_tensor(const Tensor& from, const Tensor& to);
/// "cpu:0" for plain host memory.
const std::string& device_name(const Tensor& tensor);

}  // namespace bp
