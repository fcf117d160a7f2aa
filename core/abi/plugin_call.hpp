// What happens during one call into a plugin: its failure message, and the services it may use.
#pragma once

#include <backplane/plugin.h>

#include <optional>
#include <span>
#include <string>

#include "base/dtype.hpp"
#include "base/error.hpp"

namespace bp {

/// bp_host.fail keeps its message with the first; whoever got the status takes it with the second.
void set_plugin_message(const char* message) noexcept;
std::string take_plugin_message();

/// Throws for a plugin's failure, as "CONTEXT: its message".
template <class... Parts>
void check_status(bp_status status, const Parts&... context) {
  if (status == BP_OK) return;
  fail(status > BP_OK && status < BP_FAILED ? status : BP_FAILED, context..., ": ",
       take_plugin_message());
}

/// What bp_call.core points at. Each stage overrides the services of bp_host that it offers; the
/// others throw. bp_host's functions catch whatever these throw.
class CallServices {
 public:
  CallServices() = default;
  CallServices(const CallServices&) = delete;
  CallServices& operator=(const CallServices&) = delete;
  virtual ~CallServices() = default;

  virtual const void* constant(int32_t value);
  virtual void packed(int32_t value);
  virtual void reuse(int32_t output, int32_t input, int32_t how);
  virtual void output(int32_t value, DType dtype, int32_t rank, const int64_t* shape);
  virtual void propose(std::span<const int32_t> nodes, const bp_kernel* kernel);
  /// A stage without a cache finds nothing, and keeps nothing.
  virtual std::optional<std::string_view> cache_get(int32_t /*scope*/, std::string_view /*name*/) {
    return std::nullopt;
  }
  virtual void cache_put(int32_t /*scope*/, std::string_view /*name*/, std::string_view /*blob*/) {}
};

}  // namespace bp
