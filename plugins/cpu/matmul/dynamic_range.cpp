#include "matmul/dynamic_range.hpp"

#include <cmath>
#include <mutex>

#include "matmul/blocks.hpp"

namespace backplane::cpu {

Quantization choose_quantization(const Machine& machine, std::span<const float> x) {
  std::mutex mutex;
  float low = 0;
  float high = 0;
  machine.parallel_ranges(x.size(), 2 * grain_for(1), [&](size_t begin, size_t end, size_t) {
    float own_low = 0;
    float own_high = 0;
    block_ops(machine).widen_range(x.data() + begin, end - begin, own_low, own_high);
    const std::scoped_lock lock(mutex);
    low = std::min(low, own_low);
    high = std::max(high, own_high);
  });
  const float scale = high == low ? 1 : (high - low) / UINT8_MAX;
  const float zero_point = std::nearbyint(-low / scale);
  return {scale, zero_point >= 0 ? static_cast<int32_t>(std::min(zero_point, 255.0F)) : 0};
}

}  // namespace backplane::cpu
