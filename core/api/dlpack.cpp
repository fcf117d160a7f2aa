// Tensors in and out by DLPack, in order with the other library's work.
#include <backplane/binding.h>
#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "api/tensor.hpp"
#include "device/foreign_stream.hpp"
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

/// A DLDevice, with a type that this header's enum may not hold.
struct Place {
  int32_t type = kDLCPU;
  int32_t id = 0;

  bool operator==(const Place&) const = default;
};

/// The types of memory that the host uses as its own: plain, pinned by a driver, and managed.
constexpr std::array<int32_t, 4> kHostTypes = {kDLCPU, 3, 11, 13};

Place place_of(const DLTensor& tensor) {
  Place place{0, tensor.device.device_id};
  std::memcpy(&place.type, &tensor.device.device_type, sizeof place.type);
  return place;
}

Place place_of(const Tensor& tensor) {
  const DevicePtr& device = tensor.buffer->device();
  if (!device) return {};
  const bp_device_info& info = device->target().info;
  if (info.dlpack_type == 0) {
    fail(BP_UNSUPPORTED, device->name(), " has no DLPack type; move the tensor to \"cpu\" first");
  }
  return {info.dlpack_type, info.ordinal};
}

/// Null for host memory.
DevicePtr find_device(const bp_runtime* runtime, Place wanted) {
  if (wanted.type == kDLCPU) return nullptr;
  const bool host = std::ranges::count(kHostTypes, wanted.type) > 0;
  if (runtime == nullptr) {
    if (host) return nullptr;
    fail(BP_INVALID, "a tensor that is not in host memory needs a runtime");
  }
  for (const auto& view : runtime->runtime->plugins()) {
    const auto& plugin = view->file().plugin;
    if (!plugin || (plugin->nominal() && plugin->nominal()->dlpack_type != wanted.type)) continue;
    for (const DevicePtr& device : view->contents().devices) {
      const bp_device_info& info = device->target().info;
      if (wanted.type != 0 && Place{info.dlpack_type, info.ordinal} == wanted) return device;
    }
  }
  if (host) return nullptr;
  fail(BP_INVALID, "the tensor is on device ", wanted.id, " of DLPack type ", wanted.type,
       ", which is outside this process's device view");
}

/// The device whose streams may hold work on memory of that place, or null.
DevicePtr find_streams(const bp_runtime* runtime, Place place) {
  if (const DevicePtr device = find_device(runtime, place)) {
    return ForeignStream::exist_on(device) ? device : nullptr;
  }
  if (runtime == nullptr || place.type == kDLCPU) return nullptr;
  for (const auto& view : runtime->runtime->plugins()) {
    const auto& plugin = view->file().plugin;
    if (!plugin || plugin->exchange().managed_type != place.type) continue;
    const std::vector<DevicePtr>& devices = view->contents().devices;
    for (const DevicePtr& device : devices) {
      if (device->target().info.ordinal == place.id) return device;
    }
    // Managed memory belongs to no one device, so its id may be none of the view's.
    if (!devices.empty()) return devices.front();
  }
  return nullptr;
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

/// A stream that the producer has made wait for the tensor, if it is in the place that it named.
struct Promise {
  Place place;
  intptr_t stream = 0;
};

/// Passes once the tensor's producer is done with it. Without a promise, that work is taken to be
/// on the default stream.
EventPtr when_ready(const bp_runtime* runtime, Place place, const Promise& promise) {
  const DevicePtr device = find_streams(runtime, place);
  if (!device) return nullptr;
  return ForeignStream(device, promise.place == place ? promise.stream : 0).record();
}

Tensor take_over(const bp_runtime* runtime, const DLManagedTensorVersioned& managed,
                 const Promise& promise, const std::shared_ptr<ForeignOwner>& owner) {
  if (managed.version.major != DLPACK_MAJOR_VERSION) {
    fail(BP_UNSUPPORTED, "the tensor has DLPack version ", managed.version.major, ", not ",
         DLPACK_MAJOR_VERSION);
  }
  const DLTensor& source = managed.dl_tensor;
  Tensor tensor{from_dlpack(source.dtype), to_shape(source.shape, source.ndim), nullptr,
                find_device(runtime, place_of(source))};
  const bool dense = is_dense(tensor.shape, source.strides);
  const bool padded = (managed.flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED) != 0;
  if (bits(tensor.dtype) < 8 && (padded || !dense)) {
    fail(BP_UNSUPPORTED, "a tensor of ", tensor.dtype, " must be packed, dense and row-major");
  }
  required(static_cast<char*>(source.data), tensor.bytes(), "dl_tensor.data");
  tensor.buffer =
      adopt_buffer(tensor.device, source.data, source.byte_offset, tensor.bytes(), owner);
  tensor.buffer->read_only = (managed.flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  const bool usable = dense && is_aligned(tensor.buffer->address(), tensor.dtype);
  if (tensor.buffer->device() && !usable) {
    fail(BP_UNSUPPORTED, "a tensor on ", device_name(tensor), " must be ",
         dense ? "aligned to the size of its elements" : "contiguous");
  }
  tensor.buffer->set_pending(when_ready(runtime, place_of(source), promise));
  if (!usable) {
    tensor.buffer->wait();
    tensor.buffer = packed_copy(tensor, source);
  }
  return tensor;
}

struct Export {
  explicit Export(Tensor shared)
      : tensor(std::move(shared)), strides(dense_strides(tensor.shape)) {}
  Export(const Export&) = delete;
  Export& operator=(const Export&) = delete;
  /// A consumer lets go while its work on the tensor is still queued. The stream that it named may
  /// be gone by now, and it may have used others.
  ~Export() { finish_foreign_work(tensor.buffer->device()); }

  Tensor tensor;
  Shape strides;
  DLManagedTensorVersioned managed;
};

Tensor duplicate(const Tensor& tensor) {
  Tensor copy = allocate_tensor(tensor.device, tensor.dtype, tensor.shape);
  copy_tensor(tensor, copy);
  return copy;
}

/// Holds back the consumer's stream, or else the caller, until no queued work uses the buffer.
void hold_back(const Buffer& buffer, std::optional<intptr_t> stream) {
  constexpr intptr_t kNoStream = -1;
  if (!stream || !ForeignStream::exist_on(buffer.device())) return buffer.wait();
  if (*stream == kNoStream) return;
  const ForeignStream consumer(buffer.device(), *stream);
  consumer.wait(buffer.pending());
}

DLManagedTensorVersioned* share(const Tensor& original, bool copy, std::optional<intptr_t> stream) {
  const Place place = place_of(original);
  const DLDataType dtype = to_dlpack(original.dtype);
  Tensor tensor = copy ? duplicate(original) : original;
  hold_back(*tensor.buffer, stream);
  const Address address = tensor.buffer->address();
  const uint64_t flags = (tensor.buffer->read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0) |
                         (copy ? DLPACK_FLAG_BITMASK_IS_COPIED : 0);
  auto* made = new Export(std::move(tensor));
  made->managed = {
      {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      made,
      [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      flags,
      {address.buffer, DLDevice{static_cast<DLDeviceType>(place.type), place.id},
       static_cast<int32_t>(made->tensor.shape.size()), dtype, made->tensor.shape.data(),
       made->strides.data(), address.offset}};
  return &made->managed;
}

void call_deleter(void* user) {
  auto* managed = static_cast<DLManagedTensorVersioned*>(user);
  if (managed->deleter != nullptr) managed->deleter(managed);
}

}  // namespace
}  // namespace bp

using bp::guard;
using bp::required;

bp_status bp_tensor_from_dlpack(const bp_runtime* runtime, DLManagedTensorVersioned* managed,
                                bp_tensor** tensor) {
  return guard([&] {
    bp_tensor*& result = required(tensor, "tensor");
    const auto owner = std::make_shared<bp::ForeignOwner>();
    result = new bp_tensor{bp::take_over(runtime, required(managed, "managed"), {}, owner)};
    owner->arm(bp::call_deleter, managed);
  });
}

bp_status bp_tensor_import(const bp_runtime* runtime, int32_t device_type, int32_t device_id,
                           bp_dlpack_producer produce, void* user, bp_tensor** tensor) {
  return guard([&] {
    bp_tensor*& result = required(tensor, "tensor");
    const auto& producer = required(produce, "produce");
    const auto owner = std::make_shared<bp::ForeignOwner>();
    bp::Promise promise{{device_type, device_id}};
    std::optional<bp::Handover> handover;
    if (const bp::DevicePtr device = bp::find_streams(runtime, promise.place)) {
      promise.stream = handover.emplace(device).stream();
    }
    DLManagedTensorVersioned* managed = producer(user, handover ? &promise.stream : nullptr);
    if (managed == nullptr) bp::fail(BP_FAILED, "the producer gave no tensor");
    owner->arm(bp::call_deleter, managed);
    result = new bp_tensor{bp::take_over(runtime, *managed, promise, owner)};
  });
}

bp_status bp_tensor_export(const bp_tensor* tensor, uint32_t flags, intptr_t stream,
                           DLManagedTensorVersioned** managed) {
  return guard([&] {
    DLManagedTensorVersioned*& result = required(managed, "managed");
    if ((flags & ~uint32_t{BP_EXPORT_COPY | BP_EXPORT_STREAM}) != 0) {
      bp::fail(BP_INVALID, "'flags' has bits that this version does not know");
    }
    result = bp::share(required(tensor, "tensor").tensor, (flags & BP_EXPORT_COPY) != 0,
                       (flags & BP_EXPORT_STREAM) != 0 ? std::optional(stream) : std::nullopt);
  });
}

bp_status bp_tensor_to_dlpack(const bp_tensor* tensor, DLManagedTensorVersioned** managed) {
  return bp_tensor_export(tensor, 0, 0, managed);
}

bp_status bp_tensor_dlpack_device(const bp_tensor* tensor, int32_t* device_type,
                                  int32_t* device_id) {
  return guard([&] {
    int32_t& type = required(device_type, "device_type");
    int32_t& id = required(device_id, "device_id");
    const bp::Place place = bp::place_of(required(tensor, "tensor").tensor);
    type = place.type;
    id = place.id;
  });
}
