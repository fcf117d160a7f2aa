#include "memory.hpp"

#include <backplane/plugin.hpp>
#include <bit>

namespace sim {
namespace {

using backplane::plugin::Error;

/// Beyond the addresses that a process can map.
constexpr uintptr_t kFirstHandle = uintptr_t{0x5150} << 48U | uintptr_t{1} << 47U;
constexpr uintptr_t kHandleStep = 256;
constexpr uint8_t kPoison = 0xFF;

}  // namespace

std::string device_id(int device) { return "sim-" + std::to_string(device); }

void* Memory::alloc(int device, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  uint64_t& used = used_[device];
  if (bytes > capacity_ - used) {
    throw Error(BP_OUT_OF_MEMORY, device_id(device) + " cannot allocate " + std::to_string(bytes) +
                                      " bytes: " + std::to_string(capacity_ - used) + " of its " +
                                      std::to_string(capacity_) + " are free");
  }
  void* buffer = std::bit_cast<void*>(kFirstHandle + issued_ * kHandleStep);
  blocks_.emplace(buffer, Block{device, std::make_shared<std::vector<uint8_t>>(bytes, kPoison)});
  ++issued_;
  used += bytes;
  return buffer;
}

void Memory::free(int device, void* buffer) {
  const std::scoped_lock lock(mutex_);
  const size_t bytes = owned(device, buffer).bytes->size();
  used_[device] -= bytes;
  blocks_.erase(buffer);
}

uint64_t Memory::available(int device) {
  const std::scoped_lock lock(mutex_);
  return capacity_ - used_[device];
}

std::shared_ptr<uint8_t> Memory::resolve(int device, void* buffer, size_t offset, size_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto& block = owned(device, buffer).bytes;
  if (offset > block->size() || bytes > block->size() - offset) {
    throw Error(BP_FAILED, device_id(device) + " accessed " + std::to_string(bytes) +
                               " bytes at offset " + std::to_string(offset) +
                               ", past the end of a buffer of " + std::to_string(block->size()));
  }
  return {block, block->data() + offset};
}

const Memory::Block& Memory::owned(int device, void* buffer) const {
  const auto found = blocks_.find(buffer);
  if (found != blocks_.end() && found->second.device == device) return found->second;
  const uintptr_t place = std::bit_cast<uintptr_t>(buffer) - kFirstHandle;
  std::string what = "a pointer that is not one of its buffers";
  if (found != blocks_.end()) {
    what = "a buffer of " + device_id(found->second.device);
  } else if (place % kHandleStep == 0 && place / kHandleStep < issued_) {
    what = "a buffer that has been freed";
  }
  throw Error(BP_FAILED, device_id(device) + " was given " + what);
}

}  // namespace sim
