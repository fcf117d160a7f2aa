#include "cache/entry.hpp"

#include <sys/resource.h>

#include <filesystem>
#include <random>

#include "base/error.hpp"
#include "io/file.hpp"
#include "output/write_file.hpp"

namespace bp {
namespace {

namespace fs = std::filesystem;

using Format = std::array<char, 24>;
/// Its version must rise whenever the header, or what goes into a key, changes.
constexpr Format kFormat{"backplane cache 1\n"};

struct Header {
  Format format;
  Digest key;
  Digest checksum;
  uint64_t size;
};
static_assert(std::has_unique_object_representations_v<Header>);

Digest checksum(std::string_view blob) { return Hasher().add(blob).finish(); }

/// Writing past this limit would end the process with SIGXFSZ.
bool exceeds_file_limit(uint64_t size) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size > limit.rlim_cur;
}

}  // namespace

std::optional<Bytes> read_entry(const std::string& path, const Digest& key) {
  if (std::error_code error; !fs::exists(path, error)) return std::nullopt;
  const File file(path);
  const auto require = [&](bool holds, const char* fault) {
    if (!holds) fail(BP_INVALID, quote_path(path), " ", fault);
  };
  Header header{};
  require(file.read(0, sizeof header, &header), "is cut short");
  require(header.format == kFormat, "is not in this version's format");
  require(header.key == key, "has another key");
  require(header.size == file.stamp().size - sizeof header, "has the wrong size");
  const std::shared_ptr<void> block = allocate_pages(header.size);
  Bytes blob{block.get(), header.size, block};
  require(file.read(sizeof header, blob.size, block.get()), "is cut short");
  require(checksum(view(blob)) == header.checksum, "is damaged");
  return blob;
}

void write_entry(const std::string& path, const Digest& key, std::string_view blob) {
  const Header header{kFormat, key, checksum(blob), blob.size()};
  // write_file alone would follow a link that is in the entry's place, or wait on a pipe. Writers
  // on several machines may share a process id.
  const std::string draft = concat(path, ".", std::random_device()(), ".draft");
  try {
    if (exceeds_file_limit(sizeof header + blob.size()))
      throw std::system_error(EFBIG, std::generic_category());
    fs::create_directories(fs::path(path).parent_path());
    write_file(draft, {reinterpret_cast<const char*>(&header), sizeof header}, blob);
    fs::rename(draft, path);
  } catch (const std::system_error& error) {
    unlink(draft.c_str());
    fail(BP_FAILED, "cannot write ", quote_path(path), ": ", error.code().message());
  }
}

}  // namespace bp
