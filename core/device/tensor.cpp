#include "device/tensor.hpp"

#include "base/error.hpp"

namespace bp {

Tensor allocate_tensor(const DevicePtr& device, DType dtype, Shape shape) {
  const size_t bytes = byte_count(dtype, shape);
  BufferPtr buffer = device ? device->memory()->allocate(bytes) : allocate_host(bytes);
  return {dtype, std::move(shape), std::move(buffer), device};
}

Tensor move_tensor(const Tensor& tensor, const DevicePtr& device) {
  const Device* space = device && !device->target().host_memory() ? device.get() : nullptr;
  if (tensor.buffer->device().get() == space) {
    tensor.buffer->wait();
    return {tensor.dtype, tensor.shape, tensor.buffer, device};
  }
  Tensor moved = allocate_tensor(device, tensor.dtype, tensor.shape);
  copy_tensor(tensor, moved);
  return moved;
}

void copy_tensor(const Tensor& from, const Tensor& to) {
  if (from.dtype != to.dtype || from.shape != to.shape) {
    fail(BP_INVALID, "cannot copy a tensor of ", from.dtype, " ", from.shape, " into one of ",
         to.dtype, " ", to.shape);
  }
  if (to.buffer->read_only) fail(BP_INVALID, "cannot copy into a read-only tensor");
  from.buffer->wait();
  if (from.buffer == to.buffer) return;
  to.buffer->wait_until_unused();
  copy_now(to.buffer->address(), from.buffer->address(), to.bytes());
  to.buffer->set_pending(nullptr);
}

const std::string& device_name(const Tensor& tensor) {
  // Short enough to need no allocation, so it is still whole while the process exits.
  static const std::string kHost = "cpu:0";
  return tensor.device ? tensor.device->name() : kHost;
}

}  // namespace bp
