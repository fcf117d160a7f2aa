#include "cache/cache.hpp"

#include <filesystem>

#include "base/error.hpp"
#include "cache/entry.hpp"
#include "io/file.hpp"

namespace bp {
namespace {

/// Of the key. The entry itself has all of it.
constexpr size_t kBytesInName = 16;
constexpr size_t kMostRecords = 65536;
/// The record of a blob that has no key, or that came when there were too many records.
constexpr char kUnnamed[] = "";

std::string file_name(const Cache::Key& key) {
  constexpr char kDigits[] = "0123456789abcdef";
  std::string name = key.label + "-";
  for (const unsigned char byte : view(key.digest).substr(0, kBytesInName)) {
    name += {kDigits[byte / 16], kDigits[byte % 16]};
  }
  return name + ".blob";
}

}  // namespace

std::unique_ptr<Cache> Cache::open(Runtime& runtime, const Options& options) {
  if (option_text(options, "cache").empty()) return nullptr;
  return std::make_unique<Cache>(runtime, options);
}

Cache::Cache(Runtime& runtime, Options options)
    : runtime_(runtime), options_(std::move(options)), folder_(option_text(options_, "cache")) {
  std::error_code error;
  const std::filesystem::path absolute = std::filesystem::absolute(folder_, error);
  if (!error) folder_ = absolute;
  if (!folder_.ends_with('/')) folder_ += '/';
}

std::optional<Bytes> Cache::get(const std::function<Key()>& key) {
  try {
    const Key made = key();
    const std::string file = file_name(made);
    std::optional<Bytes> blob = read_entry(folder_ + file, made.digest);
    runtime_.log(BP_LOG_DEBUG, concat("the cache ", blob ? "has " : "lacks ", file));
    if (blob) record(file, {Outcome::found, blob->size, {}});
    return blob;
  } catch (const std::exception& error) {
    runtime_.log(BP_LOG_WARNING, concat("an entry of the cache is ignored: ", error.what()));
    return std::nullopt;
  }
}

void Cache::put(const std::function<Key()>& key, std::string_view blob) {
  std::string file = kUnnamed;
  try {
    const Key made = key();
    file = file_name(made);
    write_entry(folder_ + file, made.digest, blob);
    runtime_.log(BP_LOG_DEBUG, concat("the cache now has ", file));
    record(file, {Outcome::stored, blob.size(), {}});
  } catch (const std::exception& error) {
    runtime_.log_once(BP_LOG_WARNING, folder_,
                      concat("the cache cannot keep an entry: ", error.what()));
    record(file, {Outcome::failed, blob.size(), error.what()});
  }
}

void Cache::record(const std::string& file, Record record) {
  const std::scoped_lock lock(mutex_);
  if (records_.size() >= kMostRecords && !records_.contains(file)) {
    if (record.outcome == Outcome::failed) records_.try_emplace(kUnnamed, std::move(record));
    return;
  }
  const auto [entry, is_new] = records_.try_emplace(file, record);
  // A second kernel may find what the first has stored.
  if (record.outcome != Outcome::found || entry->second.outcome == Outcome::failed)
    entry->second = std::move(record);
}

Cache::Records Cache::records() const {
  const std::scoped_lock lock(mutex_);
  return records_;
}

Digest Cache::weight_digest(const ConstantPtr& constant) {
  {
    const std::scoped_lock lock(mutex_);
    const auto found = weights_.find(constant->id);
    if (found != weights_.end()) return found->second.digest;
  }
  const Digest digest = Hasher().add(view(constant->load())).finish();
  const std::scoped_lock lock(mutex_);
  if (weights_.size() > 2 * live_weights_) {
    std::erase_if(weights_, [](const auto& entry) { return entry.second.constant.expired(); });
    live_weights_ = weights_.size();
  }
  weights_.try_emplace(constant->id, Weight{constant, digest});
  return digest;
}

Digest Cache::build_digest(std::span<const std::string_view> parts) {
  const void* library = parts.empty() ? nullptr : parts[0].data();
  {
    const std::scoped_lock lock(mutex_);
    if (const auto found = builds_.find(library); found != builds_.end()) return found->second;
  }
  Hasher hasher;
  for (const std::string_view part : parts) hasher.add(part);
  const std::scoped_lock lock(mutex_);
  return builds_[library] = hasher.finish();
}

}  // namespace bp
