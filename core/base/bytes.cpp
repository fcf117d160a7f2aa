#include "base/bytes.hpp"

#include <algorithm>
#include <new>

#include "base/error.hpp"

namespace bp {

std::shared_ptr<void> allocate_aligned(size_t size) {
  static constexpr std::align_val_t kAlignment{64};
  void* block = operator new(std::max<size_t>(size, 1), kAlignment, std::nothrow);
  if (block == nullptr) fail(BP_OUT_OF_MEMORY, "the host cannot allocate ", byte_size(size));
  return {block, [](void* pointer) { operator delete(pointer, kAlignment); }};
}

}  // namespace bp
