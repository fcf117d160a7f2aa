// Memory spaces, and the buffers in them.
#pragma once

#include <optional>

#include "device/queue.hpp"

namespace bp {

/// A block of one memory space. Its destructor waits for `pending`, and then returns the block to
/// the pool or to its owner.
class Buffer {
 public:
  /// Null for host memory.
  const DevicePtr& device() const;
  Address address() const;
  size_t size() const;
  /// The queued work that last uses it, from a run that returned early. Thread-safe.
  EventPtr pending() const;
  void set_pending(EventPtr event);
};

using BufferPtr = std::shared_ptr<Buffer>;

/// A pool over the host's memory or one device's. Thread-safe.
class Memory {
 public:
  /// Host blocks are aligned to 256 bytes. Frees its idle blocks before it throws BP_OUT_OF_MEMORY.
  BufferPtr allocate(size_t bytes);
  /// What could still be allocated, if the plugin says.
  std::optional<uint64_t> available();
};

/// Host memory that copies fast to and from the device: pinned if its plugin can, else plain.
BufferPtr allocate_staging(const DevicePtr& device, size_t bytes);
/// Host memory that `owner` keeps alive.
BufferPtr wrap_host(void* data, size_t bytes, std::shared_ptr<const void> owner);
/// Copies between any two spaces, and returns when it is done.
void copy_now(const Address& to, const Address& from, size_t bytes);

}  // namespace bp
