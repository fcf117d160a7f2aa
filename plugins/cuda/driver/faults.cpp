#include "driver/faults.hpp"

#include <algorithm>
#include <utility>

#include "driver/driver.hpp"

namespace bp_cuda {
namespace {

const char* describe(Fault fault) {
  switch (fault) {
    case Fault::offsets: return "EmbeddingBag's offsets fall, or lie outside its indices";
    case Fault::zero_divisor: return "an integer Div or Mod has a divisor of zero";
    case Fault::block: return "MatMulNBits's g_idx names a block that does not exist";
    case Fault::lengths:
      return "seqlens_k, or a token's position, is beyond GroupQueryAttention's caches, "
             "attention_bias or cos_cache";
    case Fault::sequence: return "a sequence's length is out of range";
    case Fault::region: return "a region of a RoiAlign is far larger than its image";
    default: return "an index of a gather, a scatter or another lookup is out of range";
  }
}

}  // namespace

Faults::Faults(const Context& context) : context_(context) {
  const Driver& driver = context.driver();
  const Context::Scope scope(context);
  driver.check(driver.cuMemHostAlloc(&host_word_, sizeof(Fault), CU_MEMHOSTALLOC_DEVICEMAP),
               "allocate pinned memory");
  *static_cast<Fault*>(host_word_) = Fault::none;
  CUdeviceptr address = 0;
  const CUresult mapped = driver.cuMemHostGetDevicePointer(&address, host_word_, 0);
  if (mapped != CUDA_SUCCESS) driver.cuMemFreeHost(host_word_);
  driver.check(mapped, "map pinned memory");
  device_word_ = static_cast<Fault*>(device_pointer(address));
}

Faults::~Faults() {
  context_.clean_up([&] { context_.driver().cuMemFreeHost(host_word_); });
}

Faults::Mark Faults::mark() {
  const std::lock_guard lock(mutex_);
  return {period_, ++marks_};
}

void Faults::require_sound(const Mark& mark) {
  const std::lock_guard lock(mutex_);
  auto* word = static_cast<volatile Fault*>(host_word_);
  if (const Fault fault = *word; fault != Fault::none) {
    std::exchange(period_, std::make_shared<Period>())->fault = fault;
    *word = Fault::none;
  }
  Period& period = *mark.period;
  if (period.fault == Fault::none) period.sound_until = std::max(period.sound_until, mark.number);
  if (mark.number > period.sound_until) backplane::plugin::invalid(describe(period.fault));
}

}  // namespace bp_cuda
