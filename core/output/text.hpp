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

/// Text that is safe for a terminal: broken UTF-8, and control characters but for the newline,
/// become \xNN.
std::string escape_controls(std::string_view text);
/// The same for a name from outside, which also loses its newlines and is cut short if very long.
std::string printable(std::string_view name);
/// `printable`, in single quotes.
std::string quote(std::string_view name);
/// The same for a path, which is never cut short.
std::string quote_path(std::string_view path);
/// A number with at most this many significant digits.
std::string number_text(double number, int digits = 9);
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

using Rows = std::vector<std::vector<std::string>>;
/// Rows as aligned columns, two spaces apart, each line starting with `indent`.
std::string table(const Rows& rows, std::string_view indent = "");

}  // namespace bp
