#include "io/snapshot.hpp"

#include <algorithm>
#include <boost/hash2/xxhash.hpp>
#include <cstring>
#include <optional>

#include "base/error.hpp"

namespace bp {
namespace {

/// Read at a time, so that the digests are taken while the bytes are in the cache.
constexpr size_t kChunk = size_t{256} << 10U;

/// Never 0.
uint64_t digest_of(const char* bytes, size_t size) {
  boost::hash2::xxhash_64 hash;
  hash.update(bytes, size);
  return hash.result() | 1U;
}

}  // namespace

/// One visit to the file: by its name if it still has it, and otherwise through the pin.
class Snapshot::Reader {
 public:
  explicit Reader(const Snapshot& snapshot) : of_(snapshot) {
    try {
      file_.emplace(of_.path_);
    } catch (const Error&) {
      if (!of_.pin_.holds()) throw;
    }
    if (file_ && of_.pin_.holds() && file_->identity() != of_.identity_) file_.reset();
  }

  /// The range is of whole blocks, the file's last being as long as it is.
  void read_blocks(uint64_t offset, size_t size, char* to) {
    if (!(file_ ? file_->read(offset, size, to) : of_.pin_.read(offset, size, to))) refuse();
    for (size_t done = 0; done < size; done += kBlock) {
      const size_t block = (offset + done) / kBlock;
      const uint64_t digest = digest_of(to + done, std::min(kBlock, size - done));
      const uint64_t known = of_.digests_[block].load();
      if (known == 0) fresh_.emplace_back(block, digest);
      if (known != 0 && known != digest) refuse();
    }
  }

  /// Vouches for the blocks that were read for the first time. A write changes the stamp before
  /// the bytes, so this comes after the reading.
  void finish() {
    if (fresh_.empty()) return;
    if ((file_ && file_->current_stamp() != of_.stamp_) || of_.pin_.was_emptied()) refuse();
    for (const auto& [block, digest] : fresh_) {
      uint64_t known = 0;
      if (!of_.digests_[block].compare_exchange_strong(known, digest) && known != digest) refuse();
    }
  }

 private:
  [[noreturn]] void refuse() const {
    fail(BP_UNAVAILABLE, quote_path(of_.path_),
         " has changed since the model was loaded, and weights that are needed now were "
         "overwritten; load the model again");
  }

  const Snapshot& of_;
  std::optional<File> file_;
  std::vector<std::pair<size_t, uint64_t>> fresh_;
};

Snapshot::Snapshot(const File& file, std::string path, Budget& budget)
    : path_(std::move(path)), identity_(file.identity()), stamp_(file.stamp()) {
  if (size() <= budget.kept_bytes) {
    kept_ = file.read_all();
    budget.kept_bytes -= size();
    return;
  }
  digests_ = std::vector<std::atomic<uint64_t>>((size() + kBlock - 1) / kBlock);
  if (budget.pins == 0) return;
  --budget.pins;
  pin_ = Pin(file);
}

void Snapshot::check_range(uint64_t offset, size_t size) const {
  if (offset <= stamp_.size && size <= stamp_.size - offset) return;
  fail(BP_INVALID, size, " bytes at offset ", offset, " run past the end of ", quote_path(path_),
       ", which has ", stamp_.size, " bytes; it may be cut off");
}

Bytes Snapshot::read(uint64_t offset, size_t size) const {
  check_range(offset, size);
  const std::shared_ptr<void> block = allocate_pages(size);
  read(offset, size, static_cast<char*>(block.get()));
  return {block.get(), size, block};
}

void Snapshot::read(uint64_t offset, size_t size, char* to) const {
  check_range(offset, size);
  if (size == 0) return;
  if (kept_.owner) {
    std::memcpy(to, view(kept_).data() + offset, size);
    return;
  }
  Reader reader(*this);
  std::vector<char> edge;
  while (size > 0) {
    const size_t lead = offset % kBlock;
    size_t count = std::min(size - (size % kBlock), kChunk);
    if (lead == 0 && count > 0) {
      reader.read_blocks(offset, count, to);
    } else {
      edge.resize(std::min<uint64_t>(kBlock, stamp_.size - (offset - lead)));
      reader.read_blocks(offset - lead, edge.size(), edge.data());
      count = std::min(size, kBlock - lead);
      std::memcpy(to, &edge[lead], count);
    }
    offset += count;
    to += count;
    size -= count;
  }
  reader.finish();
}

void Snapshot::sample(uint64_t offset, size_t size) const {
  check_range(offset, size);
  if (size == 0 || kept_.owner) return;
  for (const uint64_t end : {offset, offset + size - 1}) {
    char byte = 0;
    if (digests_[end / kBlock].load() == 0) read(end, 1, &byte);
  }
}

}  // namespace bp
