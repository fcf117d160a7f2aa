#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "api/tensor.hpp"
#include "device/view.hpp"

namespace bp {
namespace {

struct DTypeCode {
  bp_dtypes dtypes;  ///< Told apart by their widths.
  uint8_t code;
};

constexpr std::array<DTypeCode, 13> kCodes = {{
    {bit(DType::f16) | bit(DType::f32) | bit(DType::f64), kDLFloat},
    {kSigned | bit(DType::i4) | bit(DType::i2), kDLInt},
    {kUnsigned | bit(DType::u4) | bit(DType::u2), kDLUInt},
    {bit(DType::bf16), kDLBfloat},
    {bit(DType::boolean), kDLBool},
    {bit(DType::f8e4m3fn), kDLFloat8_e4m3fn},
    {bit(DType::f8e4m3fnuz), kDLFloat8_e4m3fnuz},
    {bit(DType::f8e5m2), kDLFloat8_e5m2},
    {bit(DType::f8e5m2fnuz), kDLFloat8_e5m2fnuz},
    {bit(DType::f8e8m0), kDLFloat8_e8m0fnu},
    {bit(DType::f6e2m3), kDLFloat6_e2m3fn},
    {bit(DType::f6e3m2), kDLFloat6_e3m2fn},
    {bit(DType::f4e2m1), kDLFloat4_e2m1fn},
}};

DType from_dlpack(DLDataType type) {
  for (const auto& [dtypes, code] : kCodes) {
    if (code != type.code || type.lanes != 1) continue;
    for (const DType dtype : members(dtypes)) {
      if (bits(dtype) == type.bits) return dtype;
    }
  }
  fail(BP_UNSUPPORTED, "no dtype matches DLPack's type code ", type.code, " with ", type.bits,
       " bits and ", counted(type.lanes, "lane"));
}

DLDataType to_dlpack(DType dtype) {
  for (const auto& [dtypes, code] : kCodes) {
    if (contains(dtypes, dtype)) return {code, static_cast<uint8_t>(bits(dtype)), 1};
  }
  fail(BP_UNSUPPORTED, "DLPack has no type for ", dtype);
}

DevicePtr find_device(const bp_runtime* runtime, DLDevice wanted) {
  int32_t type = 0;  // A producer may know device types that this header's enum cannot hold.
  std::memcpy(&type, &wanted.device_type, sizeof type);
  if (type == kDLCPU) return nullptr;
  if (runtime == nullptr) fail(BP_INVALID, "a tensor that is not in host memory needs a runtime");
  for (const auto& view : runtime->runtime->plugins()) {
    const auto& plugin = view->file().plugin;
    if (!plugin || (plugin->nominal() && plugin->nominal()->dlpack_type != type)) continue;
    for (const DevicePtr& device : view->contents().devices) {
      const bp_device_info& info = device->target().info;
      if (type != 0 && info.dlpack_type == type && info.ordinal == wanted.device_id) return device;
    }
  }
  fail(BP_INVALID, "the tensor is on device ", wanted.device_id, " of DLPack type ", type,
       ", which is outside this process's device view");
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  if (element_count(shape) == 0) return strides;
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

bool is_dense(const Shape& shape, const int64_t* strides) {
  if (strides == nullptr || element_count(shape) == 0) return true;
  const Shape dense = dense_strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && strides[axis] != dense[axis]) return false;
  }
  return true;
}

/// Packs the elements from `axis` on, and returns the end of what it wrote.
char* gather(char* to, const char* from, const DLTensor& source, int32_t axis) {
  const int64_t width = source.dtype.bits / 8;
  const int64_t count = source.shape[axis];
  const bool last = axis + 1 == source.ndim;
  if (last && source.strides[axis] == 1) return std::copy_n(from, count * width, to);
  for (int64_t i = 0; i < count; ++i) {
    const char* item = from + (i * source.strides[axis] * width);
    to = last ? std::copy_n(item, width, to) : gather(to, item, source, axis + 1);
  }
  return to;
}

BufferPtr packed_copy(const Tensor& tensor, const DLTensor& source) {
  BufferPtr buffer = allocate_host(tensor.bytes());
  char* to = static_cast<char*>(buffer->address().buffer);
  const char* from = static_cast<const char*>(source.data) + source.byte_offset;
  if (is_dense(tensor.shape, source.strides)) {
    std::copy_n(from, tensor.bytes(), to);
  } else {
    gather(to, from, source, 0);
  }
  return buffer;
}

Tensor take_over(const bp_runtime* runtime, const DLManagedTensorVersioned& managed,
                 const std::shared_ptr<ForeignOwner>& owner) {
  if (managed.version.major != DLPACK_MAJOR_VERSION) {
    fail(BP_UNSUPPORTED, "the tensor has DLPack version ", managed.version.major, ", not ",
         DLPACK_MAJOR_VERSION);
  }
  const DLTensor& source = managed.dl_tensor;
  Tensor tensor{from_dlpack(source.dtype), to_shape(source.shape, source.ndim), nullptr,
                find_device(runtime, source.device)};
  const bool dense = is_dense(tensor.shape, source.strides);
  const bool padded = (managed.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0;
  if (bits(tensor.dtype) < 8 && (padded || !dense)) {
    fail(BP_UNSUPPORTED, "a tensor of ", tensor.dtype, " must be packed, dense and row-major");
  }
  required(static_cast<char*>(source.data), tensor.bytes(), "dl_tensor.data");
  tensor.buffer =
      adopt_buffer(tensor.device, source.data, source.byte_offset, tensor.bytes(), owner);
  tensor.buffer->read_only = (managed.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  if (tensor.buffer->device()) {
    if (!dense) fail(BP_UNSUPPORTED, "a tensor on ", device_name(tensor), " must be contiguous");
  } else if (!dense || !is_aligned(tensor.buffer->address().buffer, tensor.dtype)) {
    tensor.buffer = packed_copy(tensor, source);
  }
  return tensor;
}

struct Export {
  explicit Export(const Tensor& shared) : tensor(shared), strides(dense_strides(shared.shape)) {}

  Tensor tensor;
  Shape strides;
  DLManagedTensorVersioned managed;
};

DLManagedTensorVersioned* share(const Tensor& tensor) {
  DLDevice place{kDLCPU, 0};
  if (const DevicePtr& device = tensor.buffer->device()) {
    const bp_device_info& info = device->target().info;
    if (info.dlpack_type == 0) {
      fail(BP_UNSUPPORTED, device->name(), " has no DLPack type; move the tensor to \"cpu\" first");
    }
    place = {static_cast<DLDeviceType>(info.dlpack_type), info.ordinal};
  }
  const DLDataType dtype = to_dlpack(tensor.dtype);
  tensor.buffer->wait();
  auto* made = new Export(tensor);
  const Address address = tensor.buffer->address();
  made->managed = {
      {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      made,
      [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      tensor.buffer->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      {address.buffer, place, static_cast<int32_t>(tensor.shape.size()), dtype,
       made->tensor.shape.data(), made->strides.data(), address.offset}};
  return &made->managed;
}

void call_deleter(void* user) {
  auto* managed = static_cast<DLManagedTensorVersioned*>(user);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace
}  // namespace bp

bp_status bp_tensor_from_dlpack(const bp_runtime* runtime, DLManagedTensorVersioned* managed,
                                bp_tensor** tensor) {
  return bp::guard([&] {
    bp_tensor*& result = bp::required(tensor, "tensor");
    const auto owner = std::make_shared<bp::ForeignOwner>();
    result = new bp_tensor{bp::take_over(runtime, bp::required(managed, "managed"), owner)};
    owner->arm(bp::call_deleter, managed);
  });
}

bp_status bp_tensor_to_dlpack(const bp_tensor* tensor, DLManagedTensorVersioned** managed) {
  return bp::guard([&] {
    DLManagedTensorVersioned*& result = bp::required(managed, "managed");
    result = bp::share(bp::required(tensor, "tensor").tensor);
  });
}
