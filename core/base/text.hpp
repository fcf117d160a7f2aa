// Building messages.
#pragma once

#include <concepts>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace bp {

/// `concat` takes any type for which `append` has an overload in this namespace.
inline void append(std::string& text, std::string_view part) { text += part; }
void append(std::string& text, double number);
/// As "[1, 3, 224]".
void append(std::string& text, std::span<const int64_t> shape);
template <std::integral Number>
void append(std::string& text, Number number) {
  text += std::to_string(number);
}

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::string text;
  (append(text, parts), ...);
  return text;
}

/// A name from outside, safe for a terminal: control characters and broken UTF-8 become \xNN, and
/// a very long name is cut short.
std::string printable(std::string_view name);
/// `printable`, in single quotes.
std::string quote(std::string_view name);
/// "a, b, c", or "a, b, 4 more" past `limit` items.
std::string join(std::span<const std::string> items, size_t limit = SIZE_MAX);
/// The trimmed pieces between separators, without the empty ones.
std::vector<std::string> split(std::string_view text, char separator);
/// "1 node", "2 nodes".
std::string counted(size_t count, std::string_view noun);
/// "512 B", "3.5 MiB".
std::string byte_size(uint64_t bytes);
/// The candidate with the smallest edit distance to `word`; empty if there is none.
std::string nearest(std::string_view word, std::span<const std::string> candidates);
/// Rows as aligned columns, two spaces apart, each line starting with `indent`.
std::string table(std::span<const std::vector<std::string>> rows, std::string_view indent = "");

}  // namespace bp
