// Memory spaces, and the buffers in them.
#pragma once

#include <optional>

#include "device/queue.hpp"

namespace bp {

/// A block of one memory space. Its destructor waits for queued work, and then returns the block to
/// the pool or to its owner.
class Buffer {
 public:
  /// Memory that `owner` keeps alive. In host memory, `device` is null and `offset` is 0.
  Buffer(DevicePtr device, void* data, size_t offset, size_t size,
         std::shared_ptr<const void> owner);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  /// Null for host memory.
  const DevicePtr& device() const { return device_; }
  Address address() const { return {device_.get(), data_, offset_}; }
  size_t size() const { return size_; }
  /// Whether it is from Memory::allocate_shared.
  bool shared() const { return shared_; }

  // The work of runs that returned early. All of these are thread-safe.
  /// The work that last writes it. If that fails, so does reading it, until it is written again.
  EventPtr pending() const;
  void set_pending(EventPtr event);
  /// The work that only reads it: the latest on each queue. Its failure leaves the buffer good.
  std::vector<EventPtr> readers() const;
  void add_reader(const EventPtr& event);
  bool was_queued() const { return has_events_; }
  /// Blocks until all that work is done, and throws if the writer failed.
  void wait() const;
  /// The same for a caller that will overwrite it, to whom no failure matters.
  void wait_until_unused() const;

  /// Its owner forbids writing to it. Set before the buffer is shared.
  bool read_only = false;

 private:
  friend class Memory;
  DevicePtr device_;
  void* data_;
  size_t offset_;
  size_t size_;
  std::shared_ptr<const void> owner_;
  std::shared_ptr<Memory> pool_;
  size_t capacity_ = 0;
  bool shared_ = false;
  std::atomic<bool> has_events_ = false;  ///< Whether the next two were ever set.
  EventPtr pending_;
  std::vector<EventPtr> readers_;
};

using BufferPtr = std::shared_ptr<Buffer>;

/// A pool over the host's memory or one device's. Thread-safe.
class Memory : public std::enable_shared_from_this<Memory> {
 public:
  enum class Kind { host, device, pinned };
  struct Usage {
    uint64_t in_use = 0;
    uint64_t peak = 0;
    uint64_t idle = 0;
  };

  /// A pool of any kind but `host` is a member of its device.
  explicit Memory(Kind kind = Kind::host, Device* device = nullptr);
  ~Memory();

  /// Host blocks are aligned to 256 bytes. Frees its idle blocks before it throws BP_OUT_OF_MEMORY.
  /// Unless it is `exact`, a block may be larger, so that it can be reused for other sizes.
  BufferPtr allocate(size_t bytes, bool exact = false) { return take(bytes, exact, false); }
  /// Host memory that the processes of isolated plugins can map.
  BufferPtr allocate_shared(size_t bytes) { return take(bytes, false, true); }
  /// Counts memory that a kernel has allocated for itself, for as long as the result lives. That
  /// buffer has no data. Throws as `allocate` does.
  BufferPtr charge(size_t bytes);
  /// Caps all that it holds and counts, idle blocks included. Call it before the pool is shared.
  void set_limit(std::optional<uint64_t> bytes) { limit_ = bytes; }
  std::optional<uint64_t> limit() const { return limit_; }
  /// What could still be allocated, if the plugin or a limit says.
  std::optional<uint64_t> available();
  Usage usage() const;
  /// Frees the idle blocks.
  void trim() noexcept;
  /// Frees the large blocks that have been idle ever since the previous call.
  void age() noexcept;

 private:
  friend class Buffer;
  struct Block {
    void* data;
    size_t capacity;
    bool shared;
    uint64_t idle_since = 0;  ///< The pool's `age_` then.
  };

  std::shared_ptr<Memory> owner();
  BufferPtr take(size_t bytes, bool exact, bool shared);
  std::optional<Block> take_idle(size_t bytes, size_t most, bool shared);
  std::optional<Block> take_new(size_t bytes, size_t wanted, bool shared);
  /// Counts the bytes as in use, unless they would pass the limit.
  bool admit(size_t bytes);
  void dismiss(size_t bytes) noexcept;
  [[noreturn]] void fail_at_limit(size_t bytes) const;
  std::optional<uint64_t> plugin_available();
  bp_status acquire(Block& block);
  void release(Block block) noexcept;
  void give_back(Block block) noexcept;
  void shrink_idle(std::unique_lock<LeafMutex>& lock, size_t blocks, uint64_t bytes) noexcept;
  void count_use(size_t bytes);

  Kind kind_;
  Device* device_;
  uint64_t idle_limit_;
  std::optional<uint64_t> limit_;
  std::atomic<bool> unsupported_ = false;
  mutable LeafMutex mutex_;
  std::vector<Block> idle_;  ///< The longest idle comes first.
  uint64_t age_ = 0;
  Usage usage_;
};

/// Host memory that copies fast to and from the device: pinned if its plugin can, else plain.
BufferPtr allocate_staging(const DevicePtr& device, size_t bytes);
/// Host memory from no pool, aligned to 256 bytes.
BufferPtr allocate_host(size_t bytes);
/// Host memory that `owner` keeps alive.
BufferPtr wrap_host(void* data, size_t bytes, std::shared_ptr<const void> owner);
/// An application's buffer on a device, or in host memory if `device` is null or uses that.
/// Throws unless the plugin confirms that the buffer is the device's.
BufferPtr adopt_buffer(const DevicePtr& device, void* data, size_t offset, size_t bytes,
                       std::shared_ptr<const void> owner);
/// Copies between any two spaces, and returns when it is done.
void copy_now(const Address& to, const Address& from, size_t bytes);

}  // namespace bp
