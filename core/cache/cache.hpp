// A program's use of a folder of compiled work.
#pragma once

#include "cache/digest.hpp"
#include "device/runtime.hpp"
#include "graph/constant.hpp"

namespace bp {

/// Thread-safe. What goes wrong with the folder is logged, and fails nothing.
class Cache {
 public:
  struct Key {
    Digest digest;
    std::string label;  ///< Starts the file's name.
  };
  enum class Outcome { found, stored, failed };
  /// What became of one entry.
  struct Record {
    Outcome outcome;
    size_t bytes;
    std::string reason;  ///< For a failure.
  };
  /// By the file's name.
  using Records = std::map<std::string, Record>;

  /// Null unless the options name a folder. The runtime must outlive it.
  static std::unique_ptr<Cache> open(Runtime& runtime, const Options& options);
  Cache(Runtime& runtime, Options options);

  const Options& options() const { return options_; }
  /// Both take a function, since making a key reads weights and so may fail too.
  std::optional<Bytes> get(const std::function<Key()>& key);
  void put(const std::function<Key()>& key, std::string_view blob);
  Records records() const;

  /// Of a constant's bytes, which are read once.
  Digest weight_digest(const ConstantPtr& constant);
  /// Of a library's `build_id`.
  Digest build_digest(std::span<const std::string_view> parts);

 private:
  struct Weight {
    std::weak_ptr<const Constant> constant;
    Digest digest;
  };

  void record(const std::string& file, Record record);

  Runtime& runtime_;
  Options options_;
  std::string folder_;       ///< Absolute, since the process may change its own.
  mutable LeafMutex mutex_;  ///< Guards the rest.
  Records records_;
  std::map<uint64_t, Weight> weights_;  ///< By constant id.
  size_t live_weights_ = 0;             ///< When those of dead constants were last dropped.
  std::map<const void*, Digest> builds_;
};

}  // namespace bp
