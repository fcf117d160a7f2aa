#include "device/devices.hpp"

#include <nvtx3/nvToolsExt.h>

#include "device/exchange.hpp"
#include "device/gpu.hpp"
#include "driver/driver.hpp"

namespace bp_cuda {
namespace {

using bp::DType;

constexpr int kTuring = 75;  // The oldest that the kernels are built for.
constexpr int kAmpere = 80;
constexpr int32_t kPriority = 100;
constexpr int32_t kDlpackCuda = 2;
constexpr bp::DTypes kBeforeAmpere{DType::f32, DType::f16, DType::i8,      DType::u8,
                                   DType::i32, DType::i64, DType::boolean, DType::f64};
constexpr bp::DTypes kFromAmpere = kBeforeAmpere | bp::DTypes{DType::bf16};

/// As nvidia-smi prints it, and as CUDA_VISIBLE_DEVICES takes it.
std::string uuid_text(const CUuuid& uuid, bool partition) {
  constexpr char digits[] = "0123456789abcdef";
  std::string text = partition ? "MIG" : "GPU";
  for (size_t i = 0; i < sizeof uuid.bytes; ++i) {
    if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10) text += '-';
    const auto byte = static_cast<unsigned char>(uuid.bytes[i]);
    text += {digits[byte >> 4], digits[byte & 15]};
  }
  return text;
}

CUdevice device_at(const Driver& driver, int ordinal) {
  CUdevice device = 0;
  driver.check(driver.cuDeviceGet(&device, ordinal), "find a device");
  return device;
}

/// None of these calls makes a context.
bp::DeviceInfo describe(const Driver& driver, int ordinal) {
  const CUdevice device = device_at(driver, ordinal);
  char name[256] = {};
  CUuuid uuid{};
  size_t memory = 0;
  driver.check(driver.cuDeviceGetName(name, sizeof name - 1, device), "read a device's name");
  driver.check(driver.cuDeviceGetUuid(&uuid, device), "read a device's UUID");
  driver.check(driver.cuDeviceTotalMem(&memory, device), "read a device's memory size");
  const int capability = driver.capability(device);

  bp::DeviceInfo info;
  info.id = uuid_text(uuid, std::string_view(name).find(" MIG ") != std::string_view::npos);
  info.description = std::string(name) + ", compute capability " + std::to_string(capability / 10) +
                     "." + std::to_string(capability % 10);
  info.dtypes = capability >= kAmpere ? kFromAmpere : kBeforeAmpere;
  info.priority = capability >= kTuring ? kPriority : -1;
  info.memory_total = memory;
  info.dlpack_type = kDlpackCuda;
  info.ordinal = ordinal;
  return info;
}

bp::DeviceInfo nominal_device() {
  bp::DeviceInfo info;
  info.id = "nominal";
  info.description = "an NVIDIA GPU of compute capability 8.0 or later";
  info.dtypes = kFromAmpere;
  info.priority = kPriority;
  info.dlpack_type = kDlpackCuda;
  return info;
}

/// What listing leaves for opening.
struct Machine {
  std::string folders;
  std::shared_ptr<const Driver> driver;

  std::vector<bp::DeviceInfo> list() {
    driver = std::make_shared<Driver>(folders);
    int count = 0;
    driver->check(driver->cuDeviceGetCount(&count), "count the devices");
    std::vector<bp::DeviceInfo> devices;
    for (int ordinal = 0; ordinal < count; ++ordinal) devices.push_back(describe(*driver, ordinal));
    return devices;
  }

  std::unique_ptr<bp::Device> open(const bp_device_info& info) const {
    if (info.priority < 0) {
      throw bp::Error(BP_UNAVAILABLE, std::string(info.description) +
                                          ", is too old: the kernels need compute capability 7.5");
    }
    return std::make_unique<Gpu>(driver, info.ordinal, folders);
  }
};

template <class Body>
bp_status on_stream(void* device, void* queue, const Body& body) {
  return static_cast<bp::Device*>(device)->host().guard(
      [&] { body(*static_cast<Stream*>(queue)); });
}

template <void (*Begin)(Stream&)>
constexpr bp_capture kCapture{
    sizeof(bp_capture), [](void* device, void* queue) { return on_stream(device, queue, Begin); },
    [](void* device, void* queue, void** recording) {
      return on_stream(device, queue, [&](Stream& stream) { *recording = new Recording(stream); });
    },
    [](void* device, void* queue, void* recording) {
      return on_stream(device, queue,
                       [&](Stream& stream) { static_cast<Recording*>(recording)->replay(stream); });
    },
    [](void*, void* recording) { delete static_cast<Recording*>(recording); }};

constexpr bp_ranges kRanges{sizeof(bp_ranges),
                            [](void*, const char* name) { nvtxRangePushA(name); },
                            [](void*) { nvtxRangePop(); }};

}  // namespace

void declare_devices(bp::Plugin& plugin) {
  auto& machine = plugin.state<Machine>();
  machine.folders = plugin.option("libraries");
  plugin.devices([&machine] { return machine.list(); },
                 [&machine](const bp_device_info& info) { return machine.open(info); },
                 nominal_device());

  const std::string graphs = plugin.option("graphs", "auto");
  if (graphs == "auto") {
    plugin.extension(BP_EXTENSION_CAPTURE, &kCapture<Recording::begin>);
  } else if (graphs == "on") {
    plugin.extension(BP_EXTENSION_CAPTURE, &kCapture<Recording::begin_capture>);
  } else if (graphs != "off") {
    bp::invalid("cuda.graphs must be auto, on or off, not \"" + graphs + "\"");
  }
  plugin.extension(BP_EXTENSION_RANGES, &kRanges);
  plugin.extension(BP_EXTENSION_EXCHANGE, &exchange_table());
}

}  // namespace bp_cuda
