// Memory for packed weights, and their sharing between kernels.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace backplane::cpu {

/// Zeroed memory aligned to a cache line, which lives as long as any copy of the pointer.
using WeightBuffer = std::shared_ptr<std::byte>;

/// Any thread may use it.
class WeightCache {
 public:
  WeightCache() = default;
  WeightCache(const WeightCache&) = delete;
  WeightCache& operator=(const WeightCache&) = delete;
  ~WeightCache();

  /// Large buffers lie side by side on huge pages, which are quicker to fill and to stream.
  WeightBuffer allocate(size_t bytes);

  /// The buffer that a live kernel holds under this key, or else a new one filled by `pack`. A key
  /// names the layout and the `constant_id` of all that `pack` reads. An empty one shares nothing.
  WeightBuffer share(const std::string& key, size_t bytes,
                     const std::function<void(std::byte*)>& pack);

  /// The same for an object that `make` returns. One key must always have one type.
  template <class T, class Make>
  std::shared_ptr<const T> share(const std::string& key, const Make& make) {
    return std::static_pointer_cast<const T>(
        find_or_make(key, [&] { return std::make_shared<T>(make()); }));
  }

 private:
  std::shared_ptr<void> find_or_make(const std::string& key,
                                     const std::function<std::shared_ptr<void>()>& make);
  void reserve(size_t bytes);
  void drop_reserve();

  std::mutex mutex_;
  std::unordered_map<std::string, std::weak_ptr<void>> shared_;
  size_t sweep_at_ = 0;
  /// Address space that is mapped and not yet handed out.
  std::byte* next_ = nullptr;
  std::byte* end_ = nullptr;
};

}  // namespace backplane::cpu
