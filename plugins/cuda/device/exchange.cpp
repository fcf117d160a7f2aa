#include "device/exchange.hpp"

#include <bit>

#include "device/gpu.hpp"
#include "driver/driver.hpp"

namespace bp_cuda {
namespace {

constexpr int32_t kDlpackCudaManaged = 13;

Gpu& gpu_at(void* device) { return *static_cast<Gpu*>(static_cast<bp::Device*>(device)); }

/// DLPack's 1 and 2 are the driver's own handles for the legacy and the per-thread default stream.
CUstream stream_named(intptr_t number) {
  return number == 0 ? CU_STREAM_LEGACY : std::bit_cast<CUstream>(number);
}

// PyTorch exports a tensor only while its device is current.
bp_status enter(void* device, intptr_t* stream) {
  Gpu& gpu = gpu_at(device);
  return gpu.host().guard([&] {
    *stream = std::bit_cast<intptr_t>(gpu.incoming().native());
    gpu.context().push();
    gpu.context().sharing().note_application();
  });
}

void leave(void* device) { gpu_at(device).context().pop(); }

bp_status record(void* device, intptr_t stream, void** event) {
  const Gpu& gpu = gpu_at(device);
  return gpu.host().guard([&] { *event = new Event(gpu.context(), stream_named(stream)); });
}

bp_status wait(void* device, intptr_t stream, void* event) {
  const Gpu& gpu = gpu_at(device);
  return gpu.host().guard([&] {
    static_cast<Event*>(event)->hold_back(gpu.context(), stream_named(stream));
    gpu.context().sharing().note_application();
  });
}

bp_status finish(void* device) {
  const Gpu& gpu = gpu_at(device);
  return gpu.host().guard([&] {
    const Driver& driver = gpu.context().driver();
    const Context::Scope scope(gpu.context());
    const auto lock = gpu.context().sharing().exclude_captures();
    driver.check(driver.cuCtxSynchronize(), "finish the application's work");
  });
}

}  // namespace

const bp_exchange& exchange_table() {
  static const bp_exchange table{.size = sizeof(bp_exchange),
                                 .flags = BP_EXCHANGE_ADDRESSES,
                                 .managed_type = kDlpackCudaManaged,
                                 .default_stream = stream_named(0),
                                 .enter = enter,
                                 .leave = leave,
                                 .record = record,
                                 .wait = wait,
                                 .finish = finish};
  return table;
}

}  // namespace bp_cuda
