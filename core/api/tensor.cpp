#include "api/tensor.hpp"

#include "abi/plugin.hpp"

namespace bp {

Shape to_shape(const int64_t* shape, size_t rank) {
  if (rank > kMaxRank) fail(BP_INVALID, "a rank of ", rank, " is over the limit of ", kMaxRank);
  const auto dims = required(shape, rank, "shape");
  return {dims.begin(), dims.end()};
}

DevicePtr find_place(const bp_runtime* runtime, const char* name) {
  const std::string_view text = name == nullptr ? "cpu" : name;
  if (text == "cpu" || text == "cpu:0") return nullptr;
  if (runtime == nullptr) fail(BP_INVALID, "a tensor on ", quote(text), " needs a runtime");
  return runtime->runtime->device(text);
}

DType to_dtype(bp_dtype number) {
  const std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype) fail(BP_INVALID, number, " is not the number of a dtype");
  return *dtype;
}

bool is_aligned(const Address& address, DType dtype) {
  const bool handle = address.device != nullptr &&
                      (address.device->plugin().exchange().flags & BP_EXCHANGE_ADDRESSES) == 0;
  const uintptr_t start = handle ? 0 : reinterpret_cast<uintptr_t>(address.buffer);
  return bits(dtype) <= 8 || (start + address.offset) % (bits(dtype) / 8) == 0;
}

}  // namespace bp

using bp::guard;
using bp::required;

const char* bp_dtype_name(bp_dtype dtype) {
  const auto known = bp::dtype_from_number(dtype);
  return known ? bp::name(*known) : nullptr;
}

size_t bp_dtype_bits(bp_dtype dtype) {
  const auto known = bp::dtype_from_number(dtype);
  return known ? bp::bits(*known) : 0;
}

bp_status bp_tensor_create(const bp_runtime* runtime, const char* device, bp_dtype dtype,
                           const int64_t* shape, size_t rank, bp_tensor** tensor) {
  return guard([&] {
    bp_tensor*& result = required(tensor, "tensor");
    bp::Tensor made{bp::to_dtype(dtype), bp::to_shape(shape, rank), nullptr,
                    bp::find_place(runtime, device)};
    if (runtime == nullptr) {
      made.buffer = bp::allocate_host(made.bytes());
    } else {
      const auto memory = made.device ? made.device->memory() : runtime->runtime->host_memory();
      made.buffer = memory->allocate(made.bytes());
    }
    result = new bp_tensor{std::move(made)};
  });
}

bp_status bp_tensor_wrap(const bp_runtime* runtime, const char* device, bp_dtype dtype,
                         const int64_t* shape, size_t rank, void* data, void (*release)(void* user),
                         void* user, bp_tensor** tensor) {
  return guard([&] {
    bp_tensor*& result = required(tensor, "tensor");
    bp::Tensor made{bp::to_dtype(dtype), bp::to_shape(shape, rank), nullptr,
                    bp::find_place(runtime, device)};
    required(static_cast<char*>(data), made.bytes(), "data");
    const auto owner = release == nullptr ? nullptr : std::make_shared<bp::ForeignOwner>();
    made.buffer = bp::adopt_buffer(made.device, data, 0, made.bytes(), owner);
    if (!bp::is_aligned(made.buffer->address(), made.dtype)) {
      bp::fail(BP_INVALID, "the data is not aligned to the size of an ", made.dtype);
    }
    result = new bp_tensor{std::move(made)};
    if (owner) owner->arm(release, user);
  });
}

void bp_tensor_release(bp_tensor* tensor) { delete tensor; }

bp_dtype bp_tensor_dtype(const bp_tensor* tensor) {
  return tensor == nullptr ? 0 : static_cast<bp_dtype>(tensor->tensor.dtype);
}

size_t bp_tensor_rank(const bp_tensor* tensor) {
  return tensor == nullptr ? 0 : tensor->tensor.shape.size();
}

const int64_t* bp_tensor_shape(const bp_tensor* tensor) {
  return tensor == nullptr ? nullptr : tensor->tensor.shape.data();
}

size_t bp_tensor_bytes(const bp_tensor* tensor) {
  return tensor == nullptr ? 0 : tensor->tensor.bytes();
}

const char* bp_tensor_device(const bp_tensor* tensor) {
  return tensor == nullptr ? nullptr : bp::device_name(tensor->tensor).c_str();
}

bp_status bp_tensor_wait(const bp_tensor* tensor) {
  return guard([&] { required(tensor, "tensor").tensor.buffer->wait(); });
}

bp_status bp_tensor_data(const bp_tensor* tensor, void** data) {
  return guard([&] {
    const bp::Buffer& buffer = *required(tensor, "tensor").tensor.buffer;
    if (buffer.device()) {
      bp::fail(BP_INVALID, "the tensor is on ", buffer.device()->name(),
               ", whose memory the host cannot read; move it to \"cpu\" first");
    }
    buffer.wait();
    required(data, "data") = static_cast<char*>(buffer.address().buffer) + buffer.address().offset;
  });
}

bp_status bp_tensor_copy(const bp_tensor* from, bp_tensor* to) {
  return guard([&] { bp::copy_tensor(required(from, "from").tensor, required(to, "to").tensor); });
}

bp_status bp_tensor_to(const bp_runtime* runtime, const bp_tensor* tensor, const char* device,
                       bp_tensor** moved) {
  return guard([&] {
    bp_tensor*& result = required(moved, "moved");
    result = new bp_tensor{
        bp::move_tensor(required(tensor, "tensor").tensor, bp::find_place(runtime, device))};
  });
}
