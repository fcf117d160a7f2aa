#include "loader/library.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/dll/shared_library.hpp>
#include <cstring>

#include "output/descriptor.hpp"
#include "output/text.hpp"

namespace bp {
namespace {

[[noreturn]] void not_a_plugin(const char* reason) {
  throw PluginFault{PluginState::not_a_plugin, reason};
}

/// The little of a shared library's ELF structure that the messages need.
class ElfFile {
 public:
  explicit ElfFile(const std::string& path)
      : file_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (file_.get() < 0)
      throw PluginFault{PluginState::failed, std::generic_category().message(errno)};
  }

  /// The system's loader dies of SIGBUS on a library that was cut short, so look first.
  void check() const {
    struct stat status{};
    if (fstat(file_.get(), &status) != 0 || !S_ISREG(status.st_mode))
      not_a_plugin("it is not a file");
    const auto size = static_cast<uint64_t>(status.st_size);
    for (const ElfW(Phdr) & segment : segments()) {
      if (segment.p_offset > size || segment.p_filesz > size - segment.p_offset) {
        not_a_plugin("the file is cut short");
      }
    }
  }

  /// Empty if it has none.
  std::string run_path() const {
    uint64_t strings = 0;
    std::optional<uint64_t> start;
    const auto all = segments();
    for (const ElfW(Phdr) & segment : all) {
      if (segment.p_type != PT_DYNAMIC) continue;
      ElfW(Dyn) entry{};
      for (uint64_t at = 0; at < segment.p_filesz; at += sizeof entry) {
        if (!read(entry, segment.p_offset + at) || entry.d_tag == DT_NULL) break;
        if (entry.d_tag == DT_STRTAB) strings = entry.d_un.d_ptr;
        if (entry.d_tag == DT_RUNPATH || entry.d_tag == DT_RPATH) start = entry.d_un.d_val;
      }
    }
    std::array<char, 1024> text{};
    for (const ElfW(Phdr) & segment : all) {
      if (start && segment.p_type == PT_LOAD && strings - segment.p_vaddr < segment.p_filesz) {
        read(text, segment.p_offset + (strings - segment.p_vaddr) + *start);
      }
    }
    return {text.data(), strnlen(text.data(), text.size())};
  }

 private:
  template <class T>
  bool read(T& value, uint64_t offset) const {
    return pread(file_.get(), &value, sizeof value, static_cast<off_t>(offset)) == sizeof value;
  }

  std::vector<ElfW(Phdr)> segments() const {
    ElfW(Ehdr) header{};
    if (!read(header, 0) || std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) {
      not_a_plugin("it is not a shared library");
    }
    if (header.e_phentsize != sizeof(ElfW(Phdr))) {
      not_a_plugin("it is not a shared library for this machine");
    }
    std::vector<ElfW(Phdr)> all(header.e_phnum);
    for (size_t i = 0; i < all.size(); ++i) {
      if (!read(all[i], header.e_phoff + (i * sizeof all[i])))
        not_a_plugin("the file is cut short");
    }
    return all;
  }

  Descriptor file_;
};

std::string places_searched(const ElfFile& file, const std::string& path) {
  std::vector<std::string> places;
  if (const char* listed = secure_getenv("LD_LIBRARY_PATH"); listed != nullptr && *listed != '\0') {
    places.push_back(concat("LD_LIBRARY_PATH (", printable(listed), ")"));
  }
  constexpr std::string_view kOrigin = "$ORIGIN";
  for (std::string folder : split(file.run_path(), ':')) {
    if (folder.starts_with(kOrigin)) folder.replace(0, kOrigin.size(), path, 0, path.rfind('/'));
    places.push_back(printable(folder));
  }
  places.emplace_back("the system's library folders");
  return join(places);
}

[[noreturn]] void explain(const std::string& error, const ElfFile& file, const std::string& path) {
  // The loader words these as "LIBRARY: cannot open ..." and "LIBRARY: version `V' not found ...".
  const std::string library = error.substr(0, error.find(": "));
  if (library == path) throw PluginFault{PluginState::failed, error};
  if (library.find('/') != std::string::npos) {
    throw PluginFault{PluginState::missing_library, "a library that it needs is unfit: " + error};
  }
  throw PluginFault{PluginState::missing_library,
                    concat("it needs ", printable(library), ", which is not in ",
                           places_searched(file, path), "; add its folder to LD_LIBRARY_PATH")};
}

}  // namespace

Plugin::Entry load_entry_point(const std::string& path) {
  namespace dll = boost::dll;
  const ElfFile file(path);
  file.check();
  const auto mode = dll::load_mode::rtld_now | dll::load_mode::rtld_local |
                    static_cast<dll::load_mode::type>(RTLD_NODELETE);
  dll::fs::error_code failure;
  const dll::shared_library library(dll::fs::path(path), mode, failure);
  if (failure) {
    const char* error = dlerror();
    explain(error == nullptr ? path + ": " + failure.message() : error, file, path);
  }
  if (!library.has("bp_plugin_create")) not_a_plugin("it does not export bp_plugin_create");
  return &library.get<std::remove_pointer_t<Plugin::Entry>>("bp_plugin_create");
}

}  // namespace bp
