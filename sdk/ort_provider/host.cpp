#include "ort_provider/host.hpp"

#include <charconv>
#include <string_view>

namespace backplane::ort {
namespace {

/// The first release on which fused control flow was seen to get its captures.
constexpr uint32_t kFusesCaptures = 32;

/// Release 1.N has version N of the API. Asking GetApi for more than it has prints an error.
uint32_t api_version(std::string_view release) {
  if (!release.starts_with("1.")) return UINT32_MAX;
  uint32_t version = 0;
  std::from_chars(release.begin() + 2, release.end(), version);
  return version;
}

}  // namespace

Host::Host(const OrtApiBase& base) : version_(api_version(base.GetVersionString())) {
  if (version_ >= kApiVersion) api_ = base.GetApi(kApiVersion);
  if (api_ == nullptr) {
    throw Error(BP_UNAVAILABLE, std::string(kProviderName) + " needs ONNX Runtime 1." +
                                    std::to_string(kApiVersion) + " or later, and this is " +
                                    base.GetVersionString());
  }
}

bool Host::fuses_captures() const { return version_ >= kFusesCaptures; }

void Host::check(OrtStatus* status) const {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, decltype(api_->ReleaseStatus)> owned(status,
                                                                        api_->ReleaseStatus);
  throw Error(BP_FAILED, api_->GetErrorMessage(status));
}

OrtStatus* current_status(const OrtApi& api) noexcept {
  // Never ORT_EP_FAIL, on which Python runs the model again on the CPU, and stays there.
  try {
    throw;
  } catch (const Error& error) {
    return api.CreateStatus(error.status() == BP_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL,
                            error.what());
  } catch (const std::exception& error) {
    return api.CreateStatus(ORT_FAIL, error.what());
  } catch (...) {
    return api.CreateStatus(ORT_FAIL, "an unknown exception");
  }
}

}  // namespace backplane::ort
