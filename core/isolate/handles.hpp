// What the handles that the proxy gives the core point at.
#pragma once

#include "abi/plugin_call.hpp"
#include "isolate/connection.hpp"

namespace bp::isolate {

/// An open device. It stays with the process that opened it.
struct RemoteDevice {
  std::shared_ptr<Connection> child;
  uint64_t generation = 0;  ///< Which of the plugin's processes that is.
  uint64_t handle = 0;
  bool host_memory = false;
  bool concurrent = false;
  bool has_queues = false;  ///< The plugin's own.
};

/// What `prepare` or `specialize` made.
struct RemoteState {
  uint64_t handle = 0;  ///< 0 if there is nothing to release.
  size_t scratch_bytes = 0;
  // For a prepared kernel.
  const bp_node* const* nodes = nullptr;  ///< Those that the child has. Only ever compared.
  std::string name;
};

inline RemoteDevice& remote(void* device) { return *static_cast<RemoteDevice*>(device); }

/// Runs the body of a slot of the ABI.
template <class Body>
bp_status as_status(const Body& body) noexcept {
  try {
    body();
    return BP_OK;
  } catch (const Error& error) {
    set_plugin_message(error.what());
    return error.status();
  } catch (const std::exception&) {
    set_plugin_message("out of host memory");
    return BP_OUT_OF_MEMORY;
  }
}

}  // namespace bp::isolate
