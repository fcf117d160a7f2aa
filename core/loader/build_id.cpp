#include "loader/build_id.hpp"

#include <link.h>

#include <algorithm>
#include <cstring>
#include <span>

namespace bp {
namespace {

using Segment = ElfW(Phdr);

struct Library {
  uintptr_t base = 0;
  std::span<const Segment> segments;

  std::string_view bytes(const Segment& segment) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return {reinterpret_cast<const char*>(base + segment.p_vaddr), segment.p_filesz};
  }
};

Library library_at(const void* address) {
  struct Search {
    uintptr_t address;
    Library found;
  } search{reinterpret_cast<uintptr_t>(address), {}};
  const auto visit = [](dl_phdr_info* info, size_t /*size*/, void* user) {
    Search& own = *static_cast<Search*>(user);
    const Library library{info->dlpi_addr, {info->dlpi_phdr, info->dlpi_phnum}};
    const bool has_it = std::ranges::any_of(library.segments, [&](const Segment& segment) {
      return segment.p_type == PT_LOAD &&
             own.address - library.base - segment.p_vaddr < segment.p_memsz;
    });
    if (has_it) own.found = library;
    return has_it ? 1 : 0;
  };
  dl_iterate_phdr(visit, &search);
  return search.found;
}

/// Each note is a header, a name and a description, and the last two end on the alignment.
std::string_view find_in_notes(std::string_view notes, size_t alignment) {
  constexpr std::string_view kOwner{ELF_NOTE_GNU, sizeof ELF_NOTE_GNU};
  const auto aligned = [&](size_t size) { return (size + alignment - 1) / alignment * alignment; };
  for (ElfW(Nhdr) note{}; notes.size() >= sizeof note;) {
    std::memcpy(&note, notes.data(), sizeof note);
    const size_t start = aligned(sizeof note + note.n_namesz);
    if (start > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID && notes.substr(sizeof note, note.n_namesz) == kOwner)
      return notes.substr(start, note.n_descsz);
    notes.remove_prefix(std::min(aligned(start + note.n_descsz), notes.size()));
  }
  return {};
}

}  // namespace

std::vector<std::string_view> build_id(const void* address) {
  const Library library = library_at(address);
  std::vector<std::string_view> read_only;
  for (const Segment& segment : library.segments) {
    if (segment.p_type == PT_NOTE) {
      const std::string_view id =
          find_in_notes(library.bytes(segment), std::max<size_t>(segment.p_align, 4));
      if (!id.empty()) return {id};
    } else if (segment.p_type == PT_LOAD && (segment.p_flags & (PF_R | PF_W)) == PF_R) {
      read_only.push_back(library.bytes(segment));
    }
  }
  return read_only;
}

}  // namespace bp
