// Everything that the commands print. Results go to stdout, and the rest to stderr. Neither gets
// a byte that a terminal would act on, whatever path or message it came in.
#pragma once

#include <string>
#include <vector>

namespace backplane::cli {

/// Prints a result, as whole lines. Throws if stdout does not take it.
void print(const std::string& text);
/// Prints a line on stderr.
void remark(const std::string& text);

/// A name from outside, safe for a terminal: all but printable ASCII becomes \xNN.
std::string printable(const std::string& name);
/// `printable`, in single quotes.
std::string quote(const std::string& name);
/// As a shell needs it to be typed.
std::string shell_word(const std::string& word);
/// "a, b, c", or "a, b, 4 more" past `limit` items.
std::string join(const std::vector<std::string>& items, size_t limit);
/// Rows as aligned columns.
std::string table(const std::vector<std::vector<std::string>>& rows);

}  // namespace backplane::cli
