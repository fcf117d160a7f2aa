// What a blob's key is made of. It has nothing that differs between two processes or machines that
// do the same work: no node's name, no path, no id of a constant or a device.
#pragma once

#include <mutex>

#include "cache/cache.hpp"
#include "route/plan.hpp"

namespace bp {

/// The cache, as the kernels of one graph use it. Thread-safe.
class GraphCache {
 public:
  /// Both must outlive it.
  GraphCache(Cache& cache, const Graph& graph) : cache_(cache), graph_(graph) {}

  Cache& cache() const { return cache_; }
  /// A computed constant goes by its nodes and their stored inputs. That needs no kernel, and does
  /// not change with a machine's rounding.
  Digest constant_digest(ValueId value);

 private:
  /// Of a value whose node's inputs have theirs.
  Digest computed_digest(const Node& node, ValueId value) const;

  Cache& cache_;
  const Graph& graph_;
  CallMutex mutex_;
  std::unique_ptr<const Uses> uses_;
  std::map<ValueId, Digest> digests_;
};

/// bp_host.cache_get and cache_put, for one call of `prepare` or `specialize`.
class CachingServices : public CallServices {
 public:
  /// `cache` is null if the program has none.
  CachingServices(GraphCache* cache, const Device& device, const Step& step, const AbiGraph& abi,
                  const Frame& frame)
      : cache_(cache), device_(device), step_(step), abi_(abi), frame_(frame) {}

  std::optional<std::string_view> cache_get(int32_t scope, std::string_view name) override;
  void cache_put(int32_t scope, std::string_view name, std::string_view blob) override;

 private:
  Cache& cache_for(int32_t scope) const;
  Cache::Key key(int32_t scope, std::string_view name);
  Digest work_digest() const;

  GraphCache* cache_;
  const Device& device_;
  const Step& step_;
  const AbiGraph& abi_;
  const Frame& frame_;
  std::mutex mutex_;  ///< Guards the rest: a plugin may compile on several threads.
  std::optional<Digest> work_;
  std::vector<Bytes> blobs_;
};

}  // namespace bp
