// The memory of the simulated devices. A buffer is a handle that faults if the host reads it, and
// no handle is ever given out twice, so every misuse of one can be named.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace sim {

/// "sim-2"
std::string device_id(int device);

/// Any thread may call it. Devices are named by their ordinals.
class Memory {
 public:
  explicit Memory(uint64_t capacity) : capacity_(capacity) {}

  /// Every bit of a new buffer is set, which reads as NaN or -1.
  void* alloc(int device, size_t bytes);
  void free(int device, void* buffer);
  uint64_t available(int device);
  /// Where a range of a buffer is kept. Fails unless the device owns all of it.
  std::shared_ptr<uint8_t> resolve(int device, void* buffer, size_t offset, size_t bytes);

 private:
  struct Block {
    int device;
    std::shared_ptr<std::vector<uint8_t>> bytes;
  };

  const Block& owned(int device, void* buffer) const;

  uint64_t capacity_;
  std::mutex mutex_;
  uintptr_t issued_ = 0;
  std::map<void*, Block> blocks_;
  std::map<int, uint64_t> used_;
};

}  // namespace sim
