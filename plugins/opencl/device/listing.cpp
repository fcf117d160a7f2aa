#include "device/listing.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>

#include "device/device.hpp"
#include "vendor/blas.hpp"

namespace bp_opencl {
namespace {

using bp::DType;

/// Booleans are for masks, and integers for Gather's indices.
constexpr bp::DTypes kDTypes{DType::f32, DType::boolean, DType::i32, DType::i64};
constexpr int32_t kDlpackOpenCl = 4;
constexpr int32_t kAboveCpu = 10;  // And below a vendor's own plugin for the same GPU.
constexpr int32_t kNeverChosen = -1;
/// From cl_khr_device_uuid, which is newer than some distributions' headers.
constexpr cl_device_info kDeviceUuid = 0x106A;
using Uuid = std::array<unsigned char, 16>;

std::string text_of(cl_device_id device, cl_device_info property) {
  return query_text(cl().clGetDeviceInfo, device, property);
}

std::string platform_text(cl_device_id device, cl_platform_info property) {
  auto* platform = query<cl_platform_id>(cl().clGetDeviceInfo, device, CL_DEVICE_PLATFORM);
  return query_text(cl().clGetPlatformInfo, platform, property);
}

bool is_cpu(cl_device_id device) {
  const auto type = query<cl_device_type>(cl().clGetDeviceInfo, device, CL_DEVICE_TYPE);
  return (type & CL_DEVICE_TYPE_CPU) != 0;
}

std::vector<cl_platform_id> find_platforms() {
  cl_uint count = 0;
  const cl_int status = cl().clGetPlatformIDs(0, nullptr, &count);
  if (status != CL_PLATFORM_NOT_FOUND_KHR) check(status, "list the platforms");
  if (count == 0) {
    throw bp::Error(BP_UNAVAILABLE, "the ICD loader finds no OpenCL platform that it can load");
  }
  std::vector<cl_platform_id> platforms(count);
  check(cl().clGetPlatformIDs(count, platforms.data(), nullptr), "list the platforms");
  return platforms;
}

/// Those that are really the CPU come last, so that device 0 is an accelerator if there is one.
std::vector<cl_device_id> find_devices() {
  std::vector<cl_device_id> devices;
  std::string names;
  for (cl_platform_id platform : find_platforms()) {
    names += names.empty() ? "" : ", ";
    names += query_text(cl().clGetPlatformInfo, platform, CL_PLATFORM_NAME);
    cl_uint count = 0;
    // One vendor's broken driver must not hide another's devices.
    if (cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 0, nullptr, &count) != CL_SUCCESS) {
      continue;
    }
    const size_t first = devices.size();
    devices.resize(first + count);
    check(cl().clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, count, devices.data() + first, nullptr),
          "list the devices");
  }
  if (devices.empty()) bp::refuse("no OpenCL platform has a device: " + names);
  std::ranges::stable_partition(devices, [](cl_device_id device) { return !is_cpu(device); });
  return devices;
}

/// Lower-case words joined by '-', which an option's list can hold.
std::string slug(const std::string& text) {
  std::string words;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) != 0) {
      words += static_cast<char>(std::tolower(letter));
    } else if (!words.empty() && words.back() != '-') {
      words += '-';
    }
  }
  return words.substr(0, words.find_last_not_of('-') + 1);
}

/// The platform, since two may offer one GPU, and the device's UUID or else its name.
std::string identity(cl_device_id device) {
  const std::string platform = slug(platform_text(device, CL_PLATFORM_ICD_SUFFIX_KHR)) + "-";
  if (text_of(device, CL_DEVICE_EXTENSIONS).find("cl_khr_device_uuid") == std::string::npos) {
    return platform + slug(text_of(device, CL_DEVICE_NAME));
  }
  constexpr char kDigits[] = "0123456789abcdef";
  std::string digits;
  for (const unsigned char byte : query<Uuid>(cl().clGetDeviceInfo, device, kDeviceUuid)) {
    digits += {kDigits[byte / 16], kDigits[byte % 16]};
  }
  return platform + digits;
}

bp::DeviceInfo describe(std::string id, std::string description, int32_t priority) {
  return {.id = std::move(id),
          .description = std::move(description),
          .dtypes = kDTypes,
          .priority = priority,
          .dlpack_type = kDlpackOpenCl};
}

/// What listing leaves for opening.
struct Listing {
  int32_t priority = kNeverChosen;  ///< Of a device that is not the CPU.
  std::vector<cl_device_id> devices;

  std::vector<bp::DeviceInfo> list() {
    require_unforked();
    devices = find_devices();
    load_blas();
    std::vector<bp::DeviceInfo> infos;
    std::map<std::string, int> twins;
    for (cl_device_id device : devices) {
      const std::string id = identity(device);
      bp::DeviceInfo info =
          describe(id + "-" + std::to_string(twins[id]++),
                   text_of(device, CL_DEVICE_NAME) + ", " + platform_text(device, CL_PLATFORM_NAME),
                   is_cpu(device) ? kNeverChosen : priority);
      info.memory_total = query<cl_ulong>(cl().clGetDeviceInfo, device, CL_DEVICE_GLOBAL_MEM_SIZE);
      info.ordinal = static_cast<int32_t>(infos.size());
      infos.push_back(std::move(info));
    }
    return infos;
  }

  std::unique_ptr<bp::Device> open(const bp_device_info& info) const {
    require_unforked();
    cl_device_id device = devices[info.ordinal];
    const std::string version = text_of(device, CL_DEVICE_VERSION);
    if (version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1")) {
      bp::refuse("it has " + version + ", and the plugin needs 1.2");
    }
    if (query<cl_bool>(cl().clGetDeviceInfo, device, CL_DEVICE_COMPILER_AVAILABLE) == CL_FALSE) {
      bp::refuse("its driver has no compiler");
    }
    return std::make_unique<Device>(device);
  }
};

}  // namespace

void declare_devices(bp::Plugin& plugin) {
  auto& listing = plugin.state<Listing>();
  // Listing starts every vendor's driver, which a run on the CPU should not pay for unasked.
  const std::string chosen = plugin.option("auto", "off");
  if (chosen == "on") {
    listing.priority = kAboveCpu;
  } else if (chosen != "off") {
    bp::invalid("opencl.auto must be on or off, not '" + chosen + "'");
  }
  plugin.devices([&listing] { return listing.list(); },
                 [&listing](const bp_device_info& info) { return listing.open(info); },
                 describe("nominal", "an OpenCL 1.2 device", listing.priority));
}

}  // namespace bp_opencl
