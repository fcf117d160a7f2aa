// The library's two entry points, and the factory that offers the provider to the host.
#include "ort_provider/provider.hpp"

namespace backplane::ort {
namespace {

class Factory : public OrtEpFactory {
 public:
  explicit Factory(const OrtApiBase& base) : OrtEpFactory{}, host_(base) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Backplane"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return bp_version(); };
    GetSupportedDevices = offer;
    CreateEp = [](OrtEpFactory* factory, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* session,
                  const OrtLogger* logger, OrtEp** provider) noexcept {
      const Host& host = static_cast<Factory*>(factory)->host_;
      return guarded(host, [&] { *provider = create_provider(host, session, logger); });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept { release_provider(provider); };
    use_host_memory();
  }

 private:
  /// The provider is offered once, with the CPU, whose memory its inputs and outputs are in. Which
  /// devices there are depends on a session's plugins.
  static OrtStatus* offer(OrtEpFactory* factory, const OrtHardwareDevice* const* devices,
                          size_t count, OrtEpDevice** offers, size_t room,
                          size_t* offered) noexcept {
    const Host& host = static_cast<Factory*>(factory)->host_;
    *offered = 0;
    return guarded(host, [&] {
      for (size_t i = 0; i < count && *offered == 0 && room > 0; ++i) {
        if (host->HardwareDevice_Type(devices[i]) != OrtHardwareDeviceType_CPU) continue;
        host.check(host->GetEpApi()->CreateEpDevice(factory, devices[i], nullptr, nullptr, offers));
        *offered = 1;
      }
    });
  }

  /// Some releases call these without looking whether they are there.
  void use_host_memory() {
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept -> OrtStatus* {
      *allocator = nullptr;
      return nullptr;
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = nullptr;
      return nullptr;
    };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
  }

  Host host_;
};

}  // namespace
}  // namespace backplane::ort

// NOLINTBEGIN(readability-identifier-naming): the host looks for these names.
extern "C" BP_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                               const OrtLogger* /*logger*/,
                                               OrtEpFactory** factories, size_t room,
                                               size_t* count) noexcept {
  try {
    if (room == 0) throw backplane::Error(BP_INVALID, "the host has no room for a factory");
    factories[0] = new backplane::ort::Factory(*base);
    *count = 1;
    return nullptr;
  } catch (...) {
    return backplane::ort::current_status(*base->GetApi(1));
  }
}

extern "C" BP_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) noexcept {
  delete static_cast<backplane::ort::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
