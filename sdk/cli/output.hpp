// Everything that the commands print. Results go to stdout, and the rest to stderr. Neither gets
// a byte that a terminal would act on, whatever path or message it came in.
#pragma once

#include "output/json.hpp"
#include "output/write_file.hpp"

namespace backplane::cli {

using bp::concat, bp::join, bp::Json, bp::number_text, bp::printable, bp::quote, bp::Rows,
    bp::table, bp::write_file;

/// Prints a result, as whole lines. Throws if stdout does not take it.
void print(const std::string& text);
/// Prints a line on stderr.
void remark(const std::string& text);
/// Makes a folder and its parents, or throws.
void make_folder(const std::string& path);
/// As a shell needs it to be typed.
std::string shell_word(const std::string& word);

}  // namespace backplane::cli
