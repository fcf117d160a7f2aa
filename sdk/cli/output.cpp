#include "output.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <system_error>

namespace backplane::cli {
namespace {

std::string hex(uint32_t number, int digits) {
  std::string text;
  while (digits-- > 0) text += "0123456789abcdef"[(number >> (4 * digits)) % 16];
  return text;
}

struct Character {
  uint32_t code = 0;
  size_t length = 0;  ///< 0 if the bytes are not UTF-8.
};

Character first_character(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return {lead, 1};
  if (length < 2 || length > 4 || length > text.size()) return {};
  uint32_t code = lead & (0x7FU >> length);
  for (const unsigned char byte : text.substr(1, length - 1)) {
    if (std::countl_one(byte) != 1) return {};
    code = (code << 6U) | (byte & 0x3FU);
  }
  constexpr std::array<uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  return code < kSmallest.at(length) ? Character{} : Character{code, length};
}

/// Spells out control characters, and those that reorder text. JSON stays valid, since it can hold
/// only the ones that become \uNNNN.
std::string harmless(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto [code, length] = first_character(text);
    if (length == 0 || (code < ' ' && code != '\n')) {
      shown += "\\x" + hex(static_cast<unsigned char>(text[0]), 2);
    } else if ((code >= 0x7F && code < 0xA0) || (code >= 0x202A && code <= 0x202E) ||
               (code >= 0x2066 && code <= 0x2069)) {
      shown += "\\u" + hex(code, 4);
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(std::max<size_t>(length, 1));
  }
  return shown;
}

bool put_lines(const std::string& text, std::FILE* file) {
  const std::string lines = harmless(text) + (text.empty() || text.back() == '\n' ? "" : "\n");
  return std::fwrite(lines.data(), 1, lines.size(), file) == lines.size() && std::fflush(file) == 0;
}

}  // namespace

void print(const std::string& text) {
  if (put_lines(text, stdout)) return;
  throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

void remark(const std::string& text) { put_lines(text, stderr); }

std::string printable(const std::string& name) {
  std::string text;
  for (const unsigned char byte : name) {
    text += byte >= ' ' && byte <= '~' ? std::string(1, byte) : "\\x" + hex(byte, 2);
  }
  return text;
}

std::string quote(const std::string& name) { return "'" + printable(name) + "'"; }

std::string shell_word(const std::string& word) {
  constexpr char kPlain[] =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  if (harmless(word) != word) {
    std::string escaped = "$'";
    for (const char letter : word) {
      escaped += (letter == '\'' || letter == '\\' ? "\\" : "") + printable({letter});
    }
    return escaped + "'";
  }
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

std::string join(const std::vector<std::string>& items, size_t limit) {
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), limit); ++i) text += (i > 0 ? ", " : "") + items[i];
  if (items.size() > limit) text += ", " + std::to_string(items.size() - limit) + " more";
  return text;
}

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      text += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    }
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

}  // namespace backplane::cli
