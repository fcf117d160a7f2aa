#include "base/bytes.hpp"

#include <algorithm>

namespace backplane::cpu {
namespace {

/// Copies `count` runs of `bytes`, at least kPiece each, without a call for each.
template <size_t kPiece>
void copy_short_runs(const std::byte* from, size_t from_step, std::byte* to, size_t to_step,
                     size_t bytes, size_t count) {
  for (; count != 0; --count, from += from_step, to += to_step) {
    std::memcpy(to, from, kPiece);
    std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
  }
}

}  // namespace

void copy_runs(const std::byte* from, size_t from_step, std::byte* to, size_t to_step, size_t bytes,
               size_t count) {
  if (bytes > 128 || bytes < 4) {
    for (; count != 0; --count, from += from_step, to += to_step) copy_bytes(to, from, bytes);
    return;
  }
  (bytes > 64   ? copy_short_runs<64>
   : bytes > 32 ? copy_short_runs<32>
   : bytes > 16 ? copy_short_runs<16>
   : bytes > 8  ? copy_short_runs<8>
                : copy_short_runs<4>)(from, from_step, to, to_step, bytes, count);
}

void fill_elements(void* to, const void* element, size_t width, size_t count) {
  if (count == 0) return;
  constexpr size_t kLargestPiece = 4096;
  auto* bytes = static_cast<char*>(to);
  const size_t total = width * count;
  const auto* first = static_cast<const char*>(element);
  if (std::all_of(first, first + width, [=](char byte) { return byte == *first; })) {
    std::memset(to, *first, total);
    return;
  }
  copy_bytes(to, element, width);
  for (size_t done = width; done < total;) {
    const size_t piece = std::min({done, total - done, kLargestPiece});
    copy_bytes(bytes + done, bytes, piece);
    done += piece;
  }
}

}  // namespace backplane::cpu
