#include "output/text.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

namespace bp {
namespace {

constexpr size_t kLongestName = 200;

/// The length of the printable UTF-8 character that starts `text`, or 0.
size_t character_length(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  if (byte(0) < 0x80) return byte(0) >= 0x20 && byte(0) != 0x7F ? 1 : 0;
  if (byte(0) < 0xC2 || byte(0) > 0xF4) return 0;
  const size_t length = 2 + (byte(0) >= 0xE0 ? 1 : 0) + (byte(0) >= 0xF0 ? 1 : 0);
  if (text.size() < length) return 0;
  uint32_t code = byte(0) & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
    code = (code << 6U) | (byte(i) & 0x3FU);
  }
  constexpr std::array<uint32_t, 5> kSmallest{0, 0, 0xA0, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return code < kSmallest[length] || code > 0x10FFFF || surrogate || reorders ? 0 : length;
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j < row.size(); ++j) {
      const size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

std::string format(double number, std::chars_format style, int precision) {
  std::array<char, 64> digits{};
  const auto result = std::to_chars(digits.begin(), digits.end(), number, style, precision);
  return {digits.begin(), result.ptr};
}

/// Stops once the result has `limit` bytes.
std::string escaped(std::string_view rest, bool keep_newlines, size_t limit = SIZE_MAX) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string text;
  while (!rest.empty() && text.size() < limit) {
    const size_t length = keep_newlines && rest[0] == '\n' ? 1 : character_length(rest);
    const auto byte = static_cast<unsigned char>(rest[0]);
    if (length == 0) text += {'\\', 'x', kHex[byte / 16], kHex[byte % 16]};
    text += rest.substr(0, length);
    rest.remove_prefix(std::max<size_t>(length, 1));
  }
  return rest.empty() ? text : text + "...";
}

}  // namespace

std::string number_text(double number, int digits) {
  return format(number, std::chars_format::general, digits);
}

void append(std::string& text, double number) { text += number_text(number, 6); }

void append(std::string& text, std::span<const int64_t> shape) {
  text += '[';
  for (size_t i = 0; i < shape.size(); ++i) text += concat(i == 0 ? "" : ", ", shape[i]);
  text += ']';
}

std::string escape_controls(std::string_view text) { return escaped(text, true); }

std::string printable(std::string_view name) { return escaped(name, false, kLongestName); }

std::string quote(std::string_view name) { return concat("'", printable(name), "'"); }

std::string quote_path(std::string_view path) { return concat("'", escaped(path, false), "'"); }

std::string join(std::span<const std::string> items, size_t limit) {
  std::string text;
  for (size_t i = 0; i < std::min(limit, items.size()); ++i) {
    text += concat(i == 0 ? "" : ", ", items[i]);
  }
  return items.size() > limit ? concat(text, ", ", items.size() - limit, " more") : text;
}

std::vector<std::string> split(std::string_view text, char separator) {
  constexpr std::string_view kBlank = " \t\r\n";
  std::vector<std::string> pieces;
  while (!text.empty()) {
    const std::string_view piece = text.substr(0, text.find(separator));
    text.remove_prefix(std::min(text.size(), piece.size() + 1));
    const size_t first = piece.find_first_not_of(kBlank);
    if (first == std::string_view::npos) continue;
    pieces.emplace_back(piece.substr(first, piece.find_last_not_of(kBlank) + 1 - first));
  }
  return pieces;
}

std::string counted(size_t count, std::string_view noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

std::string byte_size(uint64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  constexpr std::array kUnits{" KiB", " MiB", " GiB", " TiB", " PiB", " EiB"};
  double amount = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; amount >= 1024; ++unit) amount /= 1024;
  return format(amount, std::chars_format::fixed, 1) + kUnits[unit];
}

std::string nearest(std::string_view word, std::span<const std::string> candidates) {
  std::string best;
  size_t least = SIZE_MAX;
  for (const std::string& candidate : candidates) {
    const size_t distance = edit_distance(word.substr(0, kLongestName),
                                          std::string_view(candidate).substr(0, kLongestName));
    if (distance >= least) continue;
    least = distance;
    best = candidate;
  }
  return best;
}

std::string table(const Rows& rows, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

}  // namespace bp
