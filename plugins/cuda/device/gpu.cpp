#include "device/gpu.hpp"

#include <algorithm>
#include <utility>

#include "driver/driver.hpp"

namespace bp_cuda {

Gpu::Gpu(std::shared_ptr<const Driver> driver, int ordinal, std::string folders)
    : context_(std::move(driver), ordinal), folders_(std::move(folders)) {}

void* Gpu::alloc(size_t bytes) {
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  CUdeviceptr address = 0;
  driver.check(driver.cuMemAlloc(&address, std::max<size_t>(bytes, 1)), "allocate device memory");
  return device_pointer(address);
}

void Gpu::free(void* buffer) noexcept {
  context_.clean_up([&] { context_.driver().cuMemFree(device_address(buffer)); });
}

void Gpu::copy(void* queue, const bp_address& to, const bp_address& from, size_t bytes) {
  if (bytes == 0) return;
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  CUstream stream = static_cast<Stream*>(queue)->native();
  char* target = static_cast<char*>(to.buffer) + to.offset;
  const char* source = static_cast<const char*>(from.buffer) + from.offset;
  CUresult result = CUDA_SUCCESS;
  if (from.device == nullptr) {
    result = driver.cuMemcpyHtoDAsync(device_address(target), source, bytes, stream);
  } else if (to.device == nullptr) {
    result = driver.cuMemcpyDtoHAsync(target, device_address(source), bytes, stream);
  } else if (from.device == to.device) {
    result =
        driver.cuMemcpyDtoDAsync(device_address(target), device_address(source), bytes, stream);
  } else {
    const Context& peer = static_cast<Gpu*>(static_cast<bp::Device*>(from.device))->context_;
    allow_peer(peer);
    result = driver.cuMemcpyPeerAsync(device_address(target), context_.native(),
                                      device_address(source), peer.native(), bytes, stream);
  }
  driver.check(result, "copy a tensor");
}

// Where access cannot be enabled, the driver copies through the host; so a failure is no error.
void Gpu::allow_peer(const Context& peer) {
  if (std::find(peers_.begin(), peers_.end(), peer.ordinal()) != peers_.end()) return;
  peers_.push_back(peer.ordinal());
  const Driver& driver = context_.driver();
  int possible = 0;
  driver.cuDeviceCanAccessPeer(&possible, context_.device(), peer.device());
  if (possible != 0) driver.cuCtxEnablePeerAccess(peer.native(), 0);
}

uint64_t Gpu::available() {
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  size_t unused = 0;
  size_t total = 0;
  driver.check(driver.cuMemGetInfo(&unused, &total), "read the free memory");
  return unused;
}

void* Gpu::alloc_pinned(size_t bytes) {
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  void* pointer = nullptr;
  driver.check(
      driver.cuMemHostAlloc(&pointer, std::max<size_t>(bytes, 1), CU_MEMHOSTALLOC_PORTABLE),
      "allocate pinned memory");
  return pointer;
}

void Gpu::free_pinned(void* pointer) noexcept {
  context_.clean_up([&] { context_.driver().cuMemFreeHost(pointer); });
}

void Gpu::adopt(void* buffer, size_t bytes) {
  if (bytes == 0) return;
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  context_.sharing().note_application();
  const auto read = [&](void* value, CUpointer_attribute attribute) {
    return driver.cuPointerGetAttribute(value, attribute, device_address(buffer)) == CUDA_SUCCESS;
  };
  unsigned kind = 0;
  int ordinal = -1;
  if (!read(&kind, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) || kind != CU_MEMORYTYPE_DEVICE ||
      !read(&ordinal, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL)) {
    bp::invalid("the pointer is not to CUDA device memory");
  }
  if (ordinal != context_.ordinal()) {
    bp::invalid("the pointer is to memory of CUDA device " + std::to_string(ordinal) +
                ", and this is CUDA device " + std::to_string(context_.ordinal()));
  }
  CUdeviceptr start = 0;
  size_t size = 0;
  if (read(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) &&
      read(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE) &&
      bytes > size - (device_address(buffer) - start)) {
    bp::invalid("the tensor reaches past the end of its CUDA allocation");
  }
}

void* Gpu::create_queue(void* native) { return new Stream(context_, native); }

void Gpu::destroy_queue(void* queue) noexcept { delete static_cast<Stream*>(queue); }

void* Gpu::record(void* queue) { return new Event(*static_cast<Stream*>(queue)); }

void Gpu::wait(void* queue, void* event) {
  if (queue == nullptr) {
    static_cast<Event*>(event)->wait();
  } else {
    static_cast<Event*>(event)->hold_back(context_, static_cast<Stream*>(queue)->native());
  }
}

void Gpu::release_event(void* event) noexcept { delete static_cast<Event*>(event); }

Blas* Gpu::blas_if_present() {
  try {
    return &blas();
  } catch (const bp::Error& error) {
    if (error.status() != BP_UNSUPPORTED) throw;
    return nullptr;
  }
}

Stream& Gpu::incoming() {
  if (!incoming_) incoming_ = std::make_unique<Stream>(context_, nullptr);
  return *incoming_;
}

// Not cuMemcpyHtoD: from pageable memory it may return before the data has landed.
Weights Gpu::upload(const void* bytes, size_t size) {
  if (!uploads_) uploads_ = std::make_unique<Stream>(context_, nullptr);
  Weights weights(alloc(size), [this](void* buffer) { free(buffer); });
  if (size == 0) return weights;
  const Driver& driver = context_.driver();
  const Context::Scope scope(context_);
  driver.check(
      driver.cuMemcpyHtoDAsync(device_address(weights.get()), bytes, size, uploads_->native()),
      "upload weights");
  driver.check(driver.cuStreamSynchronize(uploads_->native()), "upload weights");
  return weights;
}

}  // namespace bp_cuda
